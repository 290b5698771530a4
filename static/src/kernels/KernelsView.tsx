export function KernelsView() {
  return <p class="placeholder">Kernels</p>;
}
