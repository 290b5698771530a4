export function ShardingView() {
  return <p class="placeholder">Sharding</p>;
}
