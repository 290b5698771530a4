/** A prompt's new tokens, each with the verdict of the unsharded model. */

import type { Generation } from "../api/reports";
import { count, formatError, formatSeconds } from "../format";

const MAX_LISTED = 8;

type Token = Generation["tokens"][number];

const nameOf = (text: string | null, id: number) => (text === null ? `id ${id}` : JSON.stringify(text));
const verdictOf = ({ matches, id, reference_id }: Token) =>
  !matches ? "differs" : id === reference_id ? "same" : "tie";

function describe({ id, token, reference_id, reference_token, max_error, tolerance }: Token): string {
  const other = id === reference_id ? "" : ` The unsharded model chooses ${nameOf(reference_token, reference_id)}.`;
  return `${nameOf(token, id)}: largest error ${formatError(max_error)}, tolerance ${formatError(tolerance)}.${other}`;
}

export function Continuation({ generation }: { generation: Generation }) {
  const { prompt, prompt_tokens, text, tokens, first_token_seconds, token_seconds } = generation;
  const odd = tokens.filter((token) => verdictOf(token) !== "same");
  // A character that spans several tokens is in none of their texts.
  const isSpelt = text === null || text === tokens.map(({ token }) => token).join("");
  return (
    <section class="card" aria-label="Continuation">
      <h3>Continuation</h3>
      <p class="preview continuation">
        <span class="muted">{prompt ?? `${count(prompt_tokens, "token")} of prompt, and then the ids `}</span>
        {tokens.map((token, index) => (
          <span key={index} data-verdict={verdictOf(token)} data-is-id={text === null} title={describe(token)}>
            {token.token ?? token.id}
          </span>
        ))}
      </p>
      {!isSpelt && <p class="preview">{`${prompt}${text}`}</p>}
      <p class="muted">
        {odd.length === 0 && `The unsharded model, with no cache, chooses the same ${count(tokens.length, "token")}. `}
        On the server, the first took {formatSeconds(first_token_seconds)}
        {token_seconds !== null && `, and each later one ${formatSeconds(token_seconds)}`}.
      </p>
      {odd.length > 0 && (
        <ul class="hint run-notes">
          {odd.slice(0, MAX_LISTED).map((token, index) => (
            <li key={index} class={token.matches ? undefined : "bad"}>
              Token {tokens.indexOf(token) + 1}, {describe(token)} {token.matches && "The two nearly tie."}
            </li>
          ))}
          {odd.length > MAX_LISTED && <li>And {odd.length - MAX_LISTED} more.</li>}
        </ul>
      )}
    </section>
  );
}
