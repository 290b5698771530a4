import { useLayoutEffect, useRef } from "preact/hooks";
import type { Kernel } from "../api/reports";
import { Progress } from "../parts/Progress";
import { Sentence } from "../parts/Sentence";
import { isActive } from "../state/jobs";
import { editSchedule, isEdited, retime, retimingOf, scheduleText } from "./drafts";
import { Timings } from "./Implementations";
import { ScheduleEditor } from "./ScheduleEditor";

/** The kernel's trace, to edit and to time beside the implementation that is chosen. */
export function EditedSchedule({ kernel }: { kernel: Kernel }) {
  const job = retimingOf(kernel);
  const isTiming = job !== undefined && isActive(job);
  const refusedStep = job?.error?.match(/^Step (\d+),/)?.[1];
  const footer = useRef<HTMLDivElement>(null);
  // On a low screen, the answer would arrive out of sight.
  useLayoutEffect(() => {
    if (job) footer.current?.scrollIntoView({ block: "nearest" });
  }, [job?.state]);
  return (
    <>
      <ScheduleEditor
        label={`Schedule of ${kernel.name}`}
        text={scheduleText(kernel)}
        refusedStep={refusedStep ? Number(refusedStep) : undefined}
        onEdit={(text) => editSchedule(kernel, text)}
        onSubmit={() => retime(kernel)}
      />
      <div class="schedule-footer" ref={footer}>
        <div aria-live="polite">
          {job?.error && (
            <p class="callout failure message" role="alert">
              <Sentence text={job.error} isPlain />
            </p>
          )}
          {job?.result && <Timings label="Times of the edit" timings={job.result.timings} chosen="edited" />}
        </div>
        {isTiming && <Progress job={job} />}
        <div class="actions">
          <button
            type="button"
            class="button"
            title="Ctrl+Enter"
            aria-disabled={isTiming}
            onClick={() => retime(kernel)}
          >
            Re-time
          </button>
          <button type="button" class="button" aria-disabled={!isEdited(kernel)} onClick={() => editSchedule(kernel)}>
            Revert
          </button>
          <p class="hint">{isEdited(kernel) ? "Runs do not use an edit." : "Edit a step, then time it."}</p>
        </div>
      </div>
    </>
  );
}
