import type { TuningStage } from "../api/reports";
import { formatSeconds } from "../format";
import { Sentence } from "../parts/Sentence";

/** How many candidates reached each stage, how many it refused and why, and its time. */
export function Funnel({ stages }: { stages: TuningStage[] }) {
  const most = Math.max(1, ...stages.map(({ candidates }) => candidates));
  return (
    <section class="card flush">
      <h2>Funnel</h2>
      <table class="data-table funnel" aria-label="Funnel">
        <thead>
          <tr>
            <th scope="col">Stage</th>
            <td class="name-cell" />
            {["Candidates", "Refused", "Time"].map((title) => (
              <th key={title} scope="col" class="number">
                {title}
              </th>
            ))}
          </tr>
        </thead>
        {stages.map((stage) => (
          <tbody key={stage.name}>
            <tr>
              <th scope="row">{stage.name}</th>
              <td class="name-cell">
                <span class="funnel-bar">
                  <span style={{ "--share": (stage.candidates - stage.refused) / most }} />
                  <span class="refused" style={{ "--share": stage.refused / most }} />
                </span>
              </td>
              <td class="number">{stage.candidates}</td>
              <td class="number">{stage.refused}</td>
              <td class="number">{stage.candidates ? formatSeconds(stage.seconds) : "–"}</td>
            </tr>
            {stage.refused > 0 && <Reasons stage={stage} />}
          </tbody>
        ))}
      </table>
      <p class="hint">Repeats are dropped after Sample. Only a round's best go on to Confirm.</p>
    </section>
  );
}

function Reasons({ stage: { reasons, refused } }: { stage: TuningStage }) {
  const listed = Object.entries(reasons);
  const others = listed.reduce((left, [, amount]) => left - amount, refused);
  if (others > 0) listed.push(["other reasons.", others]);
  return (
    <tr>
      <td class="row-note" colSpan={5}>
        <ul>
          {listed.map(([reason, amount]) => (
            <li key={reason}>
              <strong>{amount}</strong>
              <span>
                <Sentence text={reason.charAt(0).toUpperCase() + reason.slice(1)} isPlain />
              </span>
            </li>
          ))}
        </ul>
      </td>
    </tr>
  );
}
