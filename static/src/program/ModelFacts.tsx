import type { Model } from "../api/documents";
import { count, formatAmount } from "../format";
import { Select } from "../parts/Select";
import { editRequest, request } from "../state/store";

const DTYPES = [
  ["", "as stored"],
  ["float32", "float32"],
  ["float16", "float16"],
  ["bfloat16", "bfloat16"],
] as const;

/** What a Hugging Face model is, and the float type to read it in. */
export function ModelFacts({ model }: { model: Model }) {
  return (
    <div class="model-facts">
      <p>
        <strong>{formatAmount(model.parameters)} parameters</strong>
        <span class="hint">
          {model.type} · {count(model.layers, "layer")}
          {model.has_weights ? "" : " · no weights"}
        </span>
      </p>
      <Select
        label="Floats"
        options={DTYPES}
        value={request.value?.dtype ?? ""}
        onChange={(dtype) => editRequest({ dtype: dtype || undefined })}
      />
    </div>
  );
}
