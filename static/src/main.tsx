import { render } from "preact";

render(<h1>Axiscope</h1>, document.body);
