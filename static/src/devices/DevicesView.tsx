export function DevicesView() {
  return <p class="placeholder">Devices</p>;
}
