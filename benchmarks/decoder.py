"""Writes a tensor-parallel decoder of any depth, in the spelling that TVM 0.27 reads too."""

import textwrap

_MODULE = """\
@I.ir_module
class Module:
    I.module_global_infos({{"mesh": [R.device_mesh(({devices},), I.Range(0, {devices}))]}})

    @T.prim_func(private=True, s_tir=True)
    def norm(x: T.Buffer({flat}, "float32"), gain: T.Buffer(({width},), "float32"), y: T.Buffer({flat}, "float32")):
        squares = T.sblock_alloc_buffer((2, 6), "float32")
        for i, j, k in T.grid(2, 6, {width}):
            with T.sblock("squares"):
                b, t, c = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    squares[b, t] = T.float32(0)
                squares[b, t] = squares[b, t] + x[b, t, c] * x[b, t, c]
        for i, j, k in T.grid(2, 6, {width}):
            with T.sblock("scale"):
                b, t, c = T.axis.remap("SSS", [i, j, k])
                y[b, t, c] = x[b, t, c] * gain[c] * T.rsqrt(squares[b, t] / T.float32({width}) + T.float32(1e-5))

    @T.prim_func(private=True, s_tir=True)
    def rotate(x: T.Buffer({heads}, "float32"), angle: T.Buffer((6, 4), "float32"), y: T.Buffer({heads}, "float32")):
        for i, j, k, m in T.grid{heads}:
            with T.sblock("rotate"):
                b, t, h, c = T.axis.remap("SSSS", [i, j, k, m])
                y[b, t, h, c] = x[b, t, h, c] * T.cos(angle[t, c]) + x[b, t, h, (c + 2) % 4] * T.sin(angle[t, c])

    @R.function
    def main(
{parameters}
    ):
        cls = Module
{layers}
        return x_{depth}
"""

# `#` stands for the layer's number.
_LAYER = """\
query_# = R.dist.annotate_sharding(wq_#, device_mesh="mesh[0]", placement="S[1]")
gating_# = R.dist.annotate_sharding(wg_#, device_mesh="mesh[0]", placement="S[1]")
a_# = R.call_tir(cls.norm, (x_#, first_#), out_ty=R.Tensor({flat}, "float32"))
q_# = R.reshape(R.matmul(a_#, query_#), {heads})
k_# = R.reshape(R.matmul(a_#, wk_#), {heads})
v_# = R.reshape(R.matmul(a_#, wv_#), {heads})
qr_# = R.call_tir(cls.rotate, (q_#, angle), out_ty=R.Tensor({heads}, "float32"))
kr_# = R.call_tir(cls.rotate, (k_#, angle), out_ty=R.Tensor({heads}, "float32"))
scores_# = R.matmul(R.permute_dims(qr_#, axes=[0, 2, 1, 3]), R.permute_dims(kr_#, axes=[0, 2, 3, 1]))
p_# = R.nn.softmax(R.add(R.multiply(scores_#, R.const(0.5, "float32")), mask), axis=-1)
mixed_# = R.permute_dims(R.matmul(p_#, R.permute_dims(v_#, axes=[0, 2, 1, 3])), axes=[0, 2, 1, 3])
middle_# = R.add(x_#, R.matmul(R.reshape(mixed_#, {flat}), wo_#))
b_# = R.call_tir(cls.norm, (middle_#, second_#), out_ty=R.Tensor({flat}, "float32"))
gate_# = R.matmul(b_#, gating_#)
hidden_# = R.multiply(R.multiply(gate_#, R.sigmoid(gate_#)), R.matmul(b_#, wu_#))
x_{next} = R.add(middle_#, R.matmul(hidden_#, wd_#))
"""


def decoder(depth, devices=4, head_count=4):
    width = 4 * head_count
    sizes = {"width": width, "flat": (2, 6, width), "heads": (2, 6, head_count, 4)}
    weights = dict.fromkeys(("first", "second"), (width,)) | dict.fromkeys(("wq", "wk", "wv", "wo"), (width, width))
    weights |= {"wg": (width, 3 * width), "wu": (width, 3 * width), "wd": (3 * width, width)}
    shapes = {"x_0": sizes["flat"], "angle": (6, 4), "mask": (6, 6)}
    shapes |= {f"{name}_{layer}": shape for layer in range(depth) for name, shape in weights.items()}
    parameters = "\n".join(f'{name}: R.Tensor({shape}, "float32"),' for name, shape in shapes.items())
    layers = "".join(_LAYER.format(next=layer + 1, **sizes).replace("#", str(layer)) for layer in range(depth))
    body = {name: textwrap.indent(text, " " * 8) for name, text in (("parameters", parameters), ("layers", layers))}
    return _MODULE.format(devices=devices, depth=depth, **body, **sizes)
