import { useState } from "preact/hooks";
import type { Pairs } from "../api/documents";

/** Read "dp=2, tp=4". Null if the text has another form; the compiler judges the names and sizes. */
export function parseSizes(text: string): Pairs<number> | null {
  const items = text.replace(/\s*=\s*/g, "=").match(/[^\s,]+/g) ?? [];
  if (!items.every((item) => /^[^=]+=\d+$/.test(item))) return null;
  return items.map((item) => item.split("=")).map(([name = "", size]) => [name, Number(size)]);
}

interface Props {
  label: string;
  example: string;
  initial?: string;
  /** The line under the field, while its text is well formed. */
  describe: (sizes: Pairs<number>) => string;
  onApply: (sizes: Pairs<number>) => void;
}

/** One field for a list of `name=size`. */
export function SizesForm({ label, example, initial = "", describe, onApply }: Props) {
  const [text, setText] = useState(initial);
  const [wasSubmitted, setSubmitted] = useState(false);
  const sizes = parseSizes(text);
  const isRefused = wasSubmitted && !sizes;

  function submit(event: Event) {
    event.preventDefault();
    setSubmitted(true);
    if (sizes) onApply(sizes);
  }

  return (
    <form class="sizes-form" onSubmit={submit}>
      <div class="inline-form">
        <input
          data-first
          aria-label={label}
          aria-invalid={isRefused}
          placeholder={example}
          spellcheck={false}
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
        />
        <button type="submit" class="button">
          Apply
        </button>
      </div>
      <p class={isRefused ? "hint bad" : "hint"} aria-live="polite">
        {sizes ? describe(sizes) : `Write each as name=size, such as ${example}.`}
      </p>
    </form>
  );
}
