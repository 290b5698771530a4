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

const FORMATS = [
  ["", "as stored"],
  ["none", "none"],
  ["fp8", "FP8"],
  ["fp8_block", "FP8 blocks"],
  ["mxfp4", "MXFP4"],
  ["nvfp4", "NVFP4"],
  ["int4", "INT4"],
] as const;

/** What a Hugging Face model is, the float type to read it in, and the format to plan its weights in. */
export function ModelFacts({ model }: { model: Model }) {
  return (
    <div class="model-facts">
      <p>
        <strong>{formatAmount(model.parameters)} parameters</strong>
        <span class="hint">
          {model.type} · {count(model.layers, "layer")}
          {model.has_weights ? "" : " · no weights"}
        </span>
        {model.quantization.map(({ format, parameters }) => (
          <span class="hint" key={format}>
            {formatAmount(parameters)} in {format}
          </span>
        ))}
      </p>
      <Select
        label="Floats"
        options={DTYPES}
        value={request.value?.dtype ?? ""}
        onChange={(dtype) => editRequest({ dtype: dtype || undefined })}
      />
      <Select
        label="Quantisation"
        options={FORMATS}
        value={request.value?.quantization ?? ""}
        onChange={(quantization) => editRequest({ quantization: quantization || undefined })}
      />
    </div>
  );
}
