import { Awaited } from "../parts/Awaited";
import { Sentence } from "../parts/Sentence";
import { applyRemedy, needsRemedy, remedies } from "../state/workload";

/** The changes that make the training step on screen fit, each with its cost in time. */
export function Remedies() {
  if (!needsRemedy.value) return null;
  const found = remedies.current.value;
  return (
    <section aria-label="Ways to fit">
      <h3>Make it fit</h3>
      {!found && <Awaited source={remedies} message="Trying changes on the same devices…" />}
      {found?.remedies.length === 0 && (
        <p class="callout warning">
          <Sentence isPlain text={found.message} />
        </p>
      )}
      {found?.remedies.map((remedy) => (
        <div key={remedy.message} class="callout suggestion">
          <p>
            <Sentence isPlain text={remedy.message} />
          </p>
          <button type="button" class="button small" onClick={() => applyRemedy(remedy)}>
            Apply
          </button>
        </div>
      ))}
    </section>
  );
}
