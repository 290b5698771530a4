import { count, formatAmount, formatSeconds, withCommas } from "../format";
import { Awaited } from "../parts/Awaited";
import { Figures } from "../parts/Figures";
import { Sentence } from "../parts/Sentence";
import { serves } from "../plan/workload";
import { serveBatch, serving } from "../state/serving";
import { request } from "../state/store";
import { ViewLink } from "./TargetControl";

/** How many sequences fit, and how fast a token is. */
export function Serving() {
  if (!serves(request.value)) return null;
  const found = serving.current.value;
  return (
    <section class="serving" aria-label="Serving">
      <h3>Serving {found && <span class="aside">{count(found.context, "token")} a sequence</span>}</h3>
      {found ? (
        <>
          <Figures
            figures={[
              ["to the first token", formatSeconds(found.first_token_seconds)],
              [`a token, at batch ${withCommas(found.batch)}`, formatSeconds(found.token_seconds)],
              ["tokens/s per device", formatAmount(found.tokens_per_second_per_device)],
              ["sequences fit", withCommas(found.largest_batch)],
            ]}
          />
          <p class="serving-actions">
            <ViewLink to="charts">Show every batch</ViewLink>
            {found.largest_batch > 0 && found.largest_batch !== found.batch && (
              <button type="button" class="button small" onClick={() => serveBatch(found.largest_batch)}>
                Decode a batch of {withCommas(found.largest_batch)}
              </button>
            )}
          </p>
          {found.notes.map((note) => (
            <p key={note} class="hint">
              <Sentence isPlain text={note} />
            </p>
          ))}
        </>
      ) : (
        <Awaited source={serving} message="Planning a prompt, and each size of batch…" />
      )}
    </section>
  );
}
