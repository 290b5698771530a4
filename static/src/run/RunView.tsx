import { api } from "../api/client";
import type { Job, RunOutput, RunReport } from "../api/documents";
import { formatError, formatSeconds, formatShape } from "../format";
import { Sentence } from "../parts/Sentence";
import { cancelRun, isRunning, isRunStale, startRun } from "../state/running";
import { run } from "../state/store";
import { verdictOf } from "./verdict";

export function RunView() {
  const job = run.value?.job;
  return (
    <div class="run-view">
      {job && (isRunning.value || !isRunStale.value) ? <JobCard job={job} /> : <Invitation wasRun={Boolean(job)} />}
      {!isRunStale.value && job?.result?.outputs.map((output, index) => <OutputCard key={index} output={output} />)}
    </div>
  );
}

function Invitation({ wasRun }: { wasRun: boolean }) {
  return (
    <section class="card">
      <h2>{wasRun ? "Changed since the last run" : "Check this plan by running it"}</h2>
      <p class="muted">
        A run compiles the kernels, executes every device of the mesh on the server's CPU, and compares the outputs with
        those of the unsharded program.
      </p>
      <div class="actions">
        <button type="button" class="button primary" onClick={startRun}>
          Run this plan
        </button>
      </div>
    </section>
  );
}

function JobCard({ job }: { job: Job }) {
  const { text, tone } = verdictOf(job);
  return (
    <section class="card">
      <h2 class={tone} aria-live="polite">
        {text}
      </h2>
      {isRunning.value && (
        <>
          <progress aria-label="Progress" value={job.progress} />
          <p class="muted">{job.stage}</p>
        </>
      )}
      {job.error && (
        <p class="message">
          <Sentence text={job.error} />
        </p>
      )}
      {job.result && <Figures report={job.result} />}
      <div class="actions">
        {isRunning.value ? (
          <button type="button" class="button" disabled={!job.id} onClick={() => cancelRun(job)}>
            Cancel
          </button>
        ) : (
          <button type="button" class="button" onClick={startRun}>
            Run again
          </button>
        )}
        {job.result && (
          <a class="button" href={api.outputsUrl(job.id)} download="outputs.npz">
            Download outputs (.npz)
          </a>
        )}
      </div>
    </section>
  );
}

function Figures({ report }: { report: RunReport }) {
  const figures = [
    ["largest error", formatError(report.max_error)],
    ["devices", report.devices],
    ["kernels", report.kernels],
    ["threads", report.threads],
    ["to compile", formatSeconds(report.compile_seconds)],
    ["to run", formatSeconds(report.run_seconds)],
  ];
  return (
    <>
      <p class="muted">
        The sharded program ran as compiled kernels on the server's CPU, and was compared with an unsharded NumPy
        reference.
      </p>
      <div class="figures">
        {figures.map(([label, value]) => (
          <div key={label} class="total">
            <strong>{value}</strong>
            <span class="muted">{label}</span>
          </div>
        ))}
      </div>
      {report.generated_inputs.length > 0 && (
        <p class="hint">
          Generated inputs: <code>{report.generated_inputs.join(", ")}</code>
        </p>
      )}
    </>
  );
}

function OutputCard({ output }: { output: RunOutput }) {
  const hasMore = output.shape.reduce((product, size) => product * size, 1) > output.preview.length;
  return (
    <section class="card output">
      <h3>
        <code>{output.name}</code>
        <span class={output.matches ? "good" : "bad"}>{output.matches ? "✓ matches" : "✗ differs"}</span>
      </h3>
      <p class="muted">
        {output.dtype} {formatShape(output.shape)} · largest error {formatError(output.max_error)}, tolerance{" "}
        {formatError(output.tolerance)}
      </p>
      {!output.all_finite && <p class="bad">This output holds NaN or infinity, so the comparison says less.</p>}
      <code class="preview">{[...output.preview, ...(hasMore ? ["…"] : [])].join("  ")}</code>
    </section>
  );
}
