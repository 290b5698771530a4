export function CompareView() {
  return <p class="placeholder">Compare</p>;
}
