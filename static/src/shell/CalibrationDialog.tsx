/** Fits a hardware profile to the user's tables or to the server's machine, and offers to predict with it. */

import { signal } from "@preact/signals";
import type { CalibrationReport, FittedProfile } from "../api/reports";
import { saveFile } from "../parts/handover";
import { Modal } from "../parts/Modal";
import { OtherJobs, Progress } from "../parts/Progress";
import { isActive, jobsOfKind, startJob } from "../state/jobs";
import { activityProblem, editRequest, reportProblem } from "../state/store";

const calibrations = jobsOfKind<CalibrationReport>("calibrate");

const calibrate = (fields: object) => startJob({ kind: "calibrate", fields, subject: "", context: null });

async function fitTables(picker: HTMLInputElement): Promise<void> {
  const files = [...(picker.files ?? [])];
  const tables = await Promise.all(files.map(async (file) => [file.name, await file.text()]));
  picker.value = ""; // so that a corrected file can be chosen again
  if (tables.length) await calibrate({ tables: Object.fromEntries(tables) });
}

export const isCalibrating = signal(false);

export function offerCalibration(): void {
  isCalibrating.value = true;
}

function onClose(): void {
  isCalibrating.value = false;
}

export function CalibrationDialog() {
  const job = calibrations.value.at(-1)?.job;
  const isBusy = job !== undefined && isActive(job);
  const report = job?.result;
  const problem = activityProblem.value?.message ?? job?.error;

  function use({ hardware }: FittedProfile) {
    editRequest({ hardware: report?.measured_on ? "host" : hardware });
    onClose();
  }

  return (
    <Modal label="Calibrate hardware" class="calibration-dialog" onClose={onClose}>
      <header>
        <h2>Calibrate hardware</h2>
        <button type="button" class="button" onClick={onClose}>
          Close
        </button>
      </header>
      {isBusy ? (
        <Progress job={job} />
      ) : (
        <>
          <label class="file-picker">
            <strong>Choose tables of measurements</strong>
            <span class="muted">
              CSV files of times for matmuls, attention or collectives, as the manual describes.
            </span>
            <input type="file" multiple onChange={(event) => fitTables(event.currentTarget).catch(reportProblem)} />
          </label>
          <footer>
            <p class="muted">Or time kernels on the server for a minute. That changes Host CPU for all its users.</p>
            <button type="button" class="button" onClick={() => calibrate({})}>
              Measure the server
            </button>
          </footer>
        </>
      )}
      <OtherJobs besides={[job]} />
      {problem && (
        <p class="hint bad message" role="alert">
          {problem}
        </p>
      )}
      {report?.profiles.map((profile) => (
        <Fitted key={profile.hardware.name} profile={profile} onUse={() => use(profile)} />
      ))}
      {report?.notes.map((note) => (
        <p key={note} class="hint">
          {note}
        </p>
      ))}
    </Modal>
  );
}

function Fitted({ profile: { hardware, errors }, onUse }: { profile: FittedProfile; onUse: () => void }) {
  const save = () => saveFile(new Blob([JSON.stringify(hardware, null, 2)]), `${hardware.name}.json`);
  return (
    <section aria-label={hardware.name}>
      <header>
        <h3>{hardware.name}</h3>
        <button type="button" class="button" onClick={save}>
          Download
        </button>
        <button type="button" class="button primary" onClick={onUse}>
          Use this profile
        </button>
      </header>
      <table>
        <thead>
          <tr>
            <th>Errors on held-out rows</th>
            <th>Rows</th>
            <th>Median</th>
            <th>90th percentile</th>
          </tr>
        </thead>
        <tbody>
          {errors.map(({ table, rows, held_out }) => (
            <tr key={table}>
              <td>{table}</td>
              <td>{rows}</td>
              {held_out.map((error, column) => (
                <td key={column}>{(100 * error).toFixed(1)}%</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </section>
  );
}
