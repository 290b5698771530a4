/** The parts of a finished run's report. */

import type { RunOutput, RunReport } from "../api/reports";
import { api } from "../api/routes";
import { TimelineChart } from "../charts/Chart";
import { formatError, formatSeconds, formatShape } from "../format";
import { Bars } from "../parts/Bars";
import { Download } from "../parts/Download";
import { Figures } from "../parts/Figures";
import { Sentence, TensorLink } from "../parts/Sentence";
import { runDetails } from "../state/running";
import { reportProblem } from "../state/store";

const MAX_NAMED_INPUTS = 8;

export function Findings({ report }: { report: RunReport }) {
  const { first_difference: difference, generated_inputs: generated } = report;
  const allowed = report.outputs.find(({ max_error }) => max_error === report.max_error)?.tolerance;
  const figures = [
    [`largest error${allowed ? `, of ${formatError(allowed)} allowed` : ""}`, formatError(report.max_error)],
    [report.devices === 1 ? "device" : "devices", report.devices],
    [report.processes === 1 ? "process" : "processes", report.processes],
    [report.kernels === 1 ? "kernel" : "kernels", report.kernels],
    ["to compile", formatSeconds(report.compile_seconds)],
    [report.generation ? "for one step" : "to run", formatSeconds(report.run_seconds)],
  ] as const;
  return (
    <>
      <p class="muted">
        The sharded program ran on the server, on <code>{report.targets.join(", ")}</code>, and was compared with an
        unsharded NumPy reference.
        {report.comparison === "steps" &&
          " Since rounding adds up, every step was compared by itself, on the operands that the run gave it."}
      </p>
      {difference && (
        <p class="callout failure">
          The first {report.losses && difference.tensor !== report.outputs[0]?.name ? "gradient" : "tensor"} that
          differs is <TensorLink name={difference.tensor} isFull />, made by <code>{difference.op}</code>
          {difference.line !== null && ` on line ${difference.line}`}. Its error is {formatError(difference.max_error)},
          and its tolerance {formatError(difference.tolerance)}.
        </p>
      )}
      <Figures figures={figures} />
      {report.notes.length + generated.length > 0 && (
        <ul class="hint run-notes">
          {report.notes.map((note) => (
            <li key={note}>
              <Sentence text={note} />
            </li>
          ))}
          {generated.length > 0 && (
            <li>
              Generated inputs: <code>{generated.slice(0, MAX_NAMED_INPUTS).join(", ")}</code>
              {generated.length > MAX_NAMED_INPUTS && ` and ${generated.length - MAX_NAMED_INPUTS} more`}
            </li>
          )}
        </ul>
      )}
    </>
  );
}

export function NextTokens({ tokens }: { tokens: NonNullable<RunReport["next_tokens"]> }) {
  const most = Math.max(...tokens.map(({ probability }) => probability));
  return (
    <section class="card">
      <h3>Next token</h3>
      {runDetails.value.prompt && <p class="preview">{runDetails.value.prompt}</p>}
      <Bars
        label="The likeliest next tokens"
        bars={tokens.map(({ token, probability }, index) => ({
          // Quoted, so that spaces and line breaks show.
          label: JSON.stringify(token),
          share: probability / most,
          value: `${(100 * probability).toFixed(1)}%`,
          isMarked: index === 0,
        }))}
      />
    </section>
  );
}

export function Timeline({ id }: { id: string }) {
  return (
    <section class="card">
      <h3>
        Timeline
        <RunFile id={id} kind="trace" filename="trace.json" label="Download Chrome trace" />
      </h3>
      <TimelineChart job={id} />
    </section>
  );
}

export function Outputs({ id, outputs }: { id: string; outputs: RunOutput[] }) {
  return (
    <section class="card">
      <h3>
        Outputs
        <RunFile id={id} kind="outputs" filename="outputs.npz" label="Download outputs (.npz)" />
      </h3>
      {outputs.map((output, index) => (
        <Output key={index} output={output} />
      ))}
    </section>
  );
}

function RunFile({ id, kind, ...names }: { id: string; kind: "outputs" | "trace"; filename: string; label: string }) {
  return <Download class="button small" load={() => api.jobFile(id, kind)} onFailure={reportProblem} {...names} />;
}

function Output({ output }: { output: RunOutput }) {
  const hasMore = output.shape.reduce((product, size) => product * size, 1) > output.preview.length;
  const isClose = output.max_error !== null && output.max_error <= output.tolerance;
  const verdict = output.matches ? "✓ matches" : isClose ? "✗ follows a wrong step" : "✗ differs";
  return (
    <div class="output">
      <h4>
        <TensorLink name={output.name} isFull />
        <span class={output.matches ? "good" : "bad"}>{verdict}</span>
      </h4>
      <p class="muted">
        {output.dtype} {formatShape(output.shape)} · largest error {formatError(output.max_error)}, tolerance{" "}
        {formatError(output.tolerance)}
        {output.drift !== output.max_error && ` in its own step · ${formatError(output.drift)} apart end to end`}
      </p>
      {!output.all_finite && <p class="bad">This output holds NaN or infinity, so the comparison says less.</p>}
      <code class="preview">{[...output.preview, ...(hasMore ? ["…"] : [])].join("  ")}</code>
    </div>
  );
}
