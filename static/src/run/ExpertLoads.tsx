/** The tokens that each expert got in a run, with a row for each layer. */

import type { RunReport } from "../api/reports";
import { count, withCommas } from "../format";

type Loads = NonNullable<RunReport["expert_loads"]>;

export function ExpertLoads({ loads }: { loads: Loads }) {
  const most = Math.max(1, ...loads.map(({ tokens }) => Math.max(...tokens)));
  const worst = Math.max(...loads.map(({ imbalance }) => imbalance));
  return (
    <section class="card expert-loads" aria-label="Load of the experts">
      <h3>Load of the experts</h3>
      <p class="hint">
        Each bar is the tokens that one expert got. None was dropped.
        {worst > 1 && ` In the worst layer, the busiest device got ${worst.toFixed(2)} times the mean.`}
      </p>
      <ul class="bars">
        {loads.map(({ tensor, tokens }) => (
          <li key={tensor}>
            <code title={tensor}>{tensor.match(/\w+\.\d+/)?.[0] ?? tensor}</code>
            <svg viewBox={`0 0 ${tokens.length} ${most}`} preserveAspectRatio="none" role="img">
              <title>{`Tokens by expert: ${tokens.join(", ")}`}</title>
              <path d={tokens.map((amount, expert) => `M${expert + 0.1} ${most}v${-amount}h0.8v${amount}z`).join("")} />
            </svg>
            <span class="bar-value">
              {withCommas(Math.min(...tokens))} to {count(Math.max(...tokens), "token")}
            </span>
          </li>
        ))}
      </ul>
    </section>
  );
}
