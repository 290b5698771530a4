/** The ways into the search for a layout, for someone who has not opened a language model. */

import { signal } from "@preact/signals";
import { recall, remember } from "../../state/storage";
import { examples, title } from "../../state/store";
import { acceptInvitation, invitedModel } from "./question";

const HEADING = "How should you run your model?";
const PROMISE = "Give a model and a count of GPUs, and get ranked layouts and a launch command.";

const isDismissed = signal(recall("invitation.dismissed") === true);

function dismiss(): void {
  isDismissed.value = true;
  remember("invitation.dismissed", true);
}

/** It stands above the example that the page first opens on. */
export function InvitationBar() {
  if (isDismissed.value || !invitedModel.value || title.value !== examples.value[0]?.title) return null;
  return (
    <section class="invitation-bar" aria-label="Start">
      <p>
        <strong>{HEADING}</strong> <span>{PROMISE}</span>
      </p>
      <button type="button" class="button primary" onClick={acceptInvitation}>
        Lay out a model
      </button>
      <span class="hint spacer">Or explore the example below. Open has more.</span>
      <button type="button" class="dismiss" aria-label="Hide this invitation" onClick={dismiss}>
        ×
      </button>
    </section>
  );
}

export function InvitationCard({ onChosen }: { onChosen: () => void }) {
  function accept() {
    acceptInvitation();
    onChosen();
  }
  return invitedModel.value ? (
    <button type="button" class="invitation-card" onClick={accept}>
      <strong>{HEADING}</strong>
      <span>{PROMISE}</span>
    </button>
  ) : null;
}
