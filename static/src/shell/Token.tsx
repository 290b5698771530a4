/** Asking for the server's token, and forgetting it. */

import { useState } from "preact/hooks";
import { answerQuestion, setToken, token, wasRefused } from "../api/token";
import { Modal } from "../parts/Modal";
import { Popover } from "../parts/Popover";

export function TokenDialog() {
  return answerQuestion.value && <Question answer={answerQuestion.value} />;
}

function Question({ answer }: { answer: (given: string | null) => void }) {
  const [text, setText] = useState("");
  function submit(event: Event) {
    event.preventDefault();
    answer(text.trim());
  }
  return (
    <Modal label="Token" class="token-dialog" onClose={() => answer(null)}>
      <form onSubmit={submit}>
        <h2>This needs the server's token</h2>
        <p class="muted">
          Whoever runs the server has it. It is their <code>AXISCOPE_TOKEN</code>, or was printed when the server
          started.
        </p>
        <input
          type="password"
          aria-label="The server's token"
          placeholder="Paste the token"
          required
          // A header cannot carry anything else.
          pattern="\s*[!-~][ -~]*\s*"
          title="A token has only plain letters, digits and signs."
          autocomplete="off"
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
        />
        {wasRefused.value && (
          <p class="bad" role="alert">
            The server did not accept the last token.
          </p>
        )}
        <div class="actions">
          <p class="hint spacer">Kept in this browser, and never in a link.</p>
          <button type="button" class="button" onClick={() => answer(null)}>
            Not now
          </button>
          <button type="submit" class="button primary">
            Continue
          </button>
        </div>
      </form>
    </Modal>
  );
}

/** It is there only while this browser holds a token. */
export function TokenMenu() {
  return token.value ? (
    <Popover label="Token" isAction>
      {() => (
        <div class="small-panel">
          <h2>Token</h2>
          <p>This browser remembers the server's token. Forget it before you leave a computer that others use.</p>
          <button type="button" class="button" onClick={() => setToken(null)}>
            Forget the token
          </button>
        </div>
      )}
    </Popover>
  ) : null;
}
