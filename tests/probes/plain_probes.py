"""The independent answer: each intervention by hooks, in one whole forward pass for each candidate or new token."""

from contextlib import ExitStack, contextmanager

import torch
from reference_model import Reference


class WithExperts:
    """Gemma 4's MLP and experts as one module. A hook sees their sum, and its change is added to the experts' part."""

    def __init__(self, layer):
        self.layer = layer

    @contextmanager
    def register_forward_hook(self, hook):
        seen = {}

        def changed(_module, _args, experts):
            output = hook(self, seen["args"], seen["dense"] + experts)
            return None if output is None else output - seen["dense"]

        with (
            self.layer.mlp.register_forward_pre_hook(lambda _, args: seen.update(args=args)),
            self.layer.post_feedforward_layernorm_1.register_forward_hook(
                lambda _m, _a, x: seen.update(dense=x)
            ),
            self.layer.post_feedforward_layernorm_2.register_forward_hook(changed),
        ):
            yield


def mlp_of(layer):
    return WithExperts(layer) if getattr(layer, "enable_moe_block", False) else layer.mlp


class Plain(Reference):
    """Takes prompts that are written out as text. `hooks` is a list of functions that each register one."""

    def __init__(self, name, attention="eager", model=None, **processor_args):
        super().__init__(name, model, **processor_args)
        self.model.set_attn_implementation(attention)
        self.layers = self.model.get_decoder().layers
        self.attending = [n for n, layer in enumerate(self.layers) if hasattr(layer, "self_attn")]

    @contextmanager
    def under(self, hooks):
        with ExitStack() as stack:
            for register in hooks:
                stack.enter_context(register())
            yield

    def scores(self, context, candidates, pictures, hooks=()):
        with self.under(hooks):
            return {name: self.score(context, text, pictures)[0] for name, text in candidates.items()}

    @torch.inference_mode()
    def tokens(self, text, pictures, count, stops, hooks=()):
        """Greedy tokens, without a cache."""
        inputs, new = dict(self.inputs(text, pictures)), []
        with self.under(hooks):
            while len(new) < count and not set(new) & set(stops):
                new.append(self.model(**inputs, use_cache=False).logits[0, -1].argmax().item())
                for name in {"attention_mask", "token_type_ids", "mm_token_type_ids"} & set(inputs):
                    inputs[name] = torch.cat([inputs[name], inputs[name][:, -1:]], dim=1)
                inputs["input_ids"] = torch.cat([inputs["input_ids"], torch.tensor([new[-1:]])], dim=1)
        return new

    @torch.inference_mode()
    def states(self, text, pictures, of=lambda layer: layer):
        """Each layer's output, or that of a part of it: [tokens, width]."""
        found = []
        note = lambda _module, _args, output: found.append(output[0].clone())  # noqa: E731
        with self.under([lambda layer=layer: of(layer).register_forward_hook(note) for layer in self.layers]):
            self.model(**self.inputs(text, pictures), use_cache=False)
        return found

    def overwrite(self, module, positions, values):
        def hook(_module, _args, output):
            output = output.clone()
            output[0, positions] = values
            return output

        return lambda: module.register_forward_hook(hook)

    def ablated(self, entity, layers):
        return [self.overwrite(mlp_of(self.layers[n]), entity, 0.0) for n in layers]

    def restored(self, entity, clean):
        return [
            self.overwrite(mlp_of(layer), entity, each[entity])
            for layer, each in zip(self.layers, clean, strict=True)
        ]

    def masked(self, entity, context, layers):
        def hook(_module, args, kwargs):
            mask, length = kwargs["attention_mask"], kwargs["hidden_states"].shape[1]
            # Fused attention is given no mask where a causal one will do.
            causal = kwargs["hidden_states"].new_full((1, 1, length, length), -torch.inf).triu(1)
            mask = causal if mask is None else mask.clone()
            hide = False if mask.dtype == torch.bool else -torch.inf
            mask[0, 0, torch.tensor(entity)[:, None], torch.tensor(context)] = hide
            return args, kwargs | {"attention_mask": mask}

        attentions = [self.layers[n].self_attn for n in layers]
        return [
            lambda each=each: each.register_forward_pre_hook(hook, with_kwargs=True) for each in attentions
        ]

    def subtracted(self, start, features, tensors):
        """`tensors` holds each layer's whole transcoder."""

        def hook(layer, args, output):
            own = tensors[layer]
            values = args[0].float() @ own["W_enc"].T + own["b_enc"]
            values = values * (values > own.get("activation_function.threshold", 0))
            chosen = torch.zeros_like(values)
            chosen[:, start:, features[layer]] = values[:, start:, features[layer]]
            return (output - chosen @ own["W_dec"]).to(output)

        return [
            lambda n=n: mlp_of(self.layers[n]).register_forward_hook(
                lambda _, args, output: hook(n, args, output)
            )
            for n in features
        ]
