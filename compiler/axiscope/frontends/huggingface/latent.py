"""DeepSeek's latent attention: every head's keys and values are projections of one short vector for each token."""

from collections.abc import Sequence

from axiscope.frontends.huggingface import forms
from axiscope.frontends.huggingface.architecture import Latent
from axiscope.frontends.huggingface.context import Context, Sight
from axiscope.frontends.huggingface.modules import ModuleBuilder
from axiscope.ir.graph import Node


def latent_attention(
    make: ModuleBuilder, context: Context, x: Node, sizes: Latent, waves: Sequence[Node], sight: Sight
) -> Node:
    """The whole module, up to and with `o_proj`. `waves` are those of `rotary_size` features."""
    tokens, heads = x.type.shape[:2], make.model.heads
    query = _queries(make, x, sizes)
    query = make.nest(forms.rotated, [query, *waves], "query_rotated", "rotary", sizes.is_interleaved, sizes.plain_size)
    both = make.linear("kv_a_proj_with_mqa", x, sizes.rank + sizes.rotary_size)
    latent = _norm(make, "kv_a_layernorm", make.features(both, "latent", 0, sizes.rank), sizes)
    shared = make.features(both, "shared_key", sizes.rank, sizes.rotary_size)
    shared = make.apply("reshape", [shared], "shared_key_head", shape=(*tokens, 1, sizes.rotary_size))
    shared = make.nest(forms.rotated, [shared, *waves], "key_rotated", "rotary", sizes.is_interleaved)

    if context.has_cache:
        compressed = make.apply("reshape", [latent], "latent_head", shape=(*tokens, 1, sizes.rank))
        compressed = make.nest(forms.with_shared, [compressed, shared], "compressed", "with_shared_key", sizes.rank)
        (compressed,) = context.keep(sight, latent=compressed)
    if context.reads_cache:
        attended = _absorbed(make, context, query, compressed, sizes, sight)
    else:
        attended = context.weigh(query, *_expanded(make, latent, shared, sizes), sight)
    merged = make.apply("reshape", [attended], "merged_heads", shape=(*tokens, heads * sizes.value_size))
    return make.narrow("o_proj", merged)


def _expanded(make: ModuleBuilder, latent: Node, shared: Node, sizes: Latent) -> tuple[Node, Node]:
    """Every head's keys and values."""
    shape = (*latent.type.shape[:2], make.model.heads, sizes.plain_size + sizes.value_size)
    expanded = make.linear("kv_b_proj", latent, shape[2] * shape[3])
    expanded = make.apply("reshape", [expanded], "expanded_heads", shape=shape)
    key = make.nest(forms.with_shared, [expanded, shared], "key_heads", "with_shared_key", sizes.plain_size)
    return key, make.features(expanded, "value_heads", sizes.plain_size, sizes.value_size)


def _absorbed(make: ModuleBuilder, context: Context, query: Node, cached: Node, sizes: Latent, sight: Sight) -> Node:
    """`kv_b_proj` is applied to the query and to the result, so that all heads attend to the cache as it is."""
    shape = (sizes.rank, make.model.heads, sizes.plain_size + sizes.value_size)
    with make.module("kv_b_proj"):
        matrices = make.apply("reshape", [make.matrix(sizes.rank, shape[1] * shape[2])], "matrix_heads", shape=shape)
        of_keys = make.features(matrices, "key_matrices", 0, sizes.plain_size)
        of_values = make.features(matrices, "value_matrices", sizes.plain_size, sizes.value_size)
    absorbed = make.nest(forms.by_heads, [query, of_keys], "query_latent", "matmul_by_heads", True)
    absorbed = make.nest(forms.with_rest, [absorbed, query], "query_absorbed", "with_rotary_part", sizes.plain_size)
    attended = context.weigh(absorbed, cached, cached, sight, sizes.rank)
    return make.nest(forms.by_heads, [attended, of_values], "value_heads", "matmul_by_heads", False)


def _queries(make: ModuleBuilder, x: Node, sizes: Latent) -> Node:
    tokens, heads, size = x.type.shape[:2], make.model.heads, sizes.plain_size + sizes.rotary_size
    if sizes.query_rank:
        x = _norm(make, "q_a_layernorm", make.linear("q_a_proj", x, sizes.query_rank), sizes)
    flat = make.linear("q_b_proj" if sizes.query_rank else "q_proj", x, heads * size)
    query = make.apply("reshape", [flat], "query_heads", shape=(*tokens, heads, size))
    make.name_axes(query, None, None, "heads", "head_dim")
    return query


def _norm(make: ModuleBuilder, name: str, x: Node, sizes: Latent) -> Node:
    with make.module(name):
        weight = make.weight("weight", x.type.shape[-1:], 1, 0.1)
        return make.apply("nn.rms_norm", [x, weight], "output", axes=(x.type.rank - 1,), epsilon=sizes.epsilon)
