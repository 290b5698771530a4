/** Runs layouts off the main thread. Each message brings its own port for the reply. */

import { type LayoutInput, layOut } from "./layout";

addEventListener("message", ({ data, ports }: MessageEvent<LayoutInput>) => {
  try {
    ports[0]?.postMessage(layOut(data));
  } catch (error) {
    ports[0]?.postMessage(new Error(String(error)));
  }
});
