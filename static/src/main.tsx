import { computed, effect } from "@preact/signals";
import { render } from "preact";
import { pause } from "./api/client";
import { addressOf } from "./api/root";
import { keepFocus } from "./parts/focus";
import { Page } from "./shell/Page";
import { hasFailed, isLoading } from "./state/loading";
import { startSession } from "./state/session";
import { activity, activityProblem, planning, request, title } from "./state/store";
import "./styles/index.css";

const pageState = computed(() => {
  if (activity.value || isLoading.value) return "loading";
  // What waits for the token has not failed.
  if ((activityProblem.value && !activityProblem.value.needsToken) || planning.problem.value || hasFailed.value)
    return "error";
  return request.value ? "ready" : "loading";
});

effect(() => {
  const state = pageState.value;
  document.body.dataset.state = "loading";
  // "ready" promises a drawn view, so it waits for the frame that draws it.
  const frame = requestAnimationFrame(() => {
    document.body.dataset.state = state;
  });
  return () => cancelAnimationFrame(frame);
});

effect(() => {
  document.title = title.value ? `${title.value} · Axiscope` : "Axiscope";
});

// The address changes when a link is left, and a relative one would then lead elsewhere.
document.querySelector("link[rel=icon]")?.setAttribute("href", addressOf("static/icon.svg"));

keepFocus();

// The first drawing waits a moment for the request, so that the server plans while the page draws its frame.
const FRAME_PATIENCE_MS = 200;
Promise.race([startSession(), pause(FRAME_PATIENCE_MS)]).finally(() =>
  render(<Page />, document.getElementById("page") ?? document.body),
);
