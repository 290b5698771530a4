import { useState } from "preact/hooks";
import type { Pairs } from "../api/documents";
import { formatSizes } from "../format";
import { Popover } from "../parts/Popover";
import { editRequest, plan, planning, request } from "../state/store";

import { SizesForm } from "./SizesForm";

export function DimensionsMenu() {
  const dims = [...new Map([...Object.entries(plan.value?.dims ?? {}), ...(request.value?.dims ?? [])])];
  if (dims.length === 0 && !planning.problem.value) return null;
  return (
    <Popover label="Dimensions" value={formatSizes(dims)}>
      {(close) =>
        planning.problem.value ? (
          <UnknownDimensionsPanel close={close} />
        ) : (
          <DimensionsPanel dims={dims} close={close} />
        )
      }
    </Popover>
  );
}

/** Only a plan lists a program's dimensions, so without one the user types their names. */
function UnknownDimensionsPanel({ close }: { close: () => void }) {
  return (
    <div class="small-panel">
      <h2>Symbolic dimensions</h2>
      <SizesForm
        label="Dimensions"
        example="batch=2, seq=32"
        initial={formatSizes(request.value?.dims ?? [])}
        describe={() => "Those not named here take their defaults."}
        onApply={(dims) => {
          editRequest({ dims });
          close();
        }}
      />
    </div>
  );
}

function DimensionsPanel({ dims, close }: { dims: Pairs<number>; close: () => void }) {
  const [texts, setTexts] = useState(new Map(dims.map(([name, size]) => [name, String(size)])));
  return (
    <form
      class="small-panel"
      onSubmit={(event) => {
        event.preventDefault();
        editRequest({ dims: [...texts].filter(([, text]) => text).map(([name, text]) => [name, Number(text)]) });
        close();
      }}
    >
      <h2>Symbolic dimensions</h2>
      {[...texts].map(([name, text], index) => (
        <label key={name} class="dimension">
          <code>{name}</code>
          <input
            data-first={index === 0 || undefined}
            type="number"
            min="1"
            placeholder="default"
            value={text}
            onInput={(event) => setTexts(new Map(texts).set(name, event.currentTarget.value))}
          />
        </label>
      ))}
      <button type="submit" class="button">
        Apply
      </button>
    </form>
  );
}
