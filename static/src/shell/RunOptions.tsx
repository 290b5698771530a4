import { Popover } from "../parts/Popover";
import { editRequest, request } from "../state/store";

/** The first option of each is the default, which the request leaves out. */
const SETTINGS = [
  {
    field: "engine",
    heading: "Engine",
    options: [
      { id: "local", name: "One process", note: "All of the mesh's devices in one process." },
      { id: "mpi", name: "MPI ranks", note: "One process for each device. The server needs MPI." },
    ],
  },
  {
    field: "loader",
    heading: "Loading weights",
    options: [
      { id: "load_sharded_params", name: "Each its own", note: "A device reads only its shards." },
      { id: "load_param_on_worker0", name: "Through worker 0", note: "One device reads each weight and sends it on." },
    ],
  },
] as const;

export function RunOptions() {
  return (
    <Popover label="Engine" value={request.value?.engine === "mpi" ? "MPI" : undefined} isAction>
      {() => (
        <div class="small-panel">
          {SETTINGS.map(({ field, heading, options }) => (
            <fieldset key={field} class="radios" aria-label={heading}>
              <h2>{heading}</h2>
              {options.map(({ id, name, note }, index) => (
                <label key={id}>
                  <input
                    type="radio"
                    name={field}
                    checked={id === (request.value?.[field] ?? options[0].id)}
                    onChange={() => editRequest({ [field]: index ? id : undefined })}
                  />
                  <strong>{name}</strong>
                  <span class="hint">{note}</span>
                </label>
              ))}
            </fieldset>
          ))}
        </div>
      )}
    </Popover>
  );
}
