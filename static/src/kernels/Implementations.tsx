import type { Kernel, Timing } from "../api/reports";
import { formatSeconds } from "../format";
import { Bars } from "../parts/Bars";
import { OtherJobs, Progress } from "../parts/Progress";
import { Segmented } from "../parts/Segmented";
import { Sentence } from "../parts/Sentence";
import { removeStrategy } from "../state/editing";
import { isActive } from "../state/jobs";
import { request } from "../state/store";
import { retimingOf } from "./drafts";
import { swap, time, timingOf } from "./state";

/** Which implementation the kernel has, with the means to swap it and to time them all. */
export function Implementations({ kernel }: { kernel: Kernel }) {
  const asked = request.value?.strategies?.[kernel.op]?.[kernel.key];
  const job = timingOf(kernel);
  const retiming = retimingOf(kernel);
  const isTiming = job !== undefined && isActive(job);
  return (
    <>
      <div class="actions">
        <Segmented
          label="Implementation"
          isCode
          options={kernel.implementations.map((name) => ({ value: name, label: name }))}
          value={kernel.implementation}
          onChoose={(name) => swap(kernel, name)}
        />
        <button type="button" class="button" disabled={isTiming} onClick={() => time(kernel)}>
          {kernel.implementations.length > 1 ? "Time them all" : "Time it"}
        </button>
      </div>
      <p class="hint">
        {asked ? (
          <>
            You chose <code>{asked}</code> for every <code>{kernel.op}</code> on <code>{kernel.key}</code>.{" "}
            <button type="button" class="text-button" onClick={() => removeStrategy(kernel.op, kernel.key)}>
              Reset
            </button>
          </>
        ) : (
          <>
            Chosen by the strategy for <code>{kernel.op}</code> on <code>{kernel.key}</code>.
          </>
        )}
      </p>
      {isTiming && <Progress job={job} />}
      <OtherJobs besides={[job, retiming]} />
      {job?.error && (
        <p class="bad message" role="alert">
          <Sentence text={job.error} />
        </p>
      )}
      {job?.result && <Timings label="Measured times" timings={job.result.timings} chosen={kernel.implementation} />}
    </>
  );
}

export function Timings({ label, timings, chosen }: { label: string; timings: Timing[]; chosen: string }) {
  const timed = timings.flatMap(({ implementation, seconds }) =>
    seconds === null ? [] : [{ implementation, seconds }],
  );
  const times = timed.map(({ seconds }) => seconds);
  const [fastest, slowest] = [Math.min(...times), Math.max(...times)];
  return (
    <>
      <Bars
        label={label}
        bars={timed.map(({ implementation, seconds }) => ({
          label: implementation,
          share: seconds / slowest,
          isMarked: implementation === chosen,
          value: (
            <>
              {formatSeconds(seconds)}{" "}
              {timed.length > 1 && (
                <span class="muted ratio">
                  {seconds === fastest ? "fastest" : `${(seconds / fastest).toFixed(seconds < 2 * fastest ? 2 : 1)}×`}
                </span>
              )}
            </>
          ),
        }))}
      />
      {timings.map(
        ({ implementation, error }) =>
          error && (
            <p key={implementation} class="hint">
              <code>{implementation}</code> was not timed. <Sentence text={error} />
            </p>
          ),
      )}
    </>
  );
}
