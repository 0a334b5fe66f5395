"""What follows from the sizes of a layer's attention: its weights, its cache and its work."""

from hlosim.scenarios.models.architecture import Architecture


def own_heads(model: Architecture, tp: int) -> tuple[int, int]:
    """Count one device's key-value heads, and its query heads for each of them.

    With `tp` above `kv_heads`, several devices hold the same key-value head and split its queries.
    """
    shared = max(model.kv // tp, 1)
    return shared, model.heads // tp // shared


def attention_weights(model: Architecture, tp: int) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Give the axis letters and per-device dimensions of each attention weight.

    n is the key-value head, g the query head within it, k the head dimension, and r a latent rank.
    d is the dimension that FSDP shards: `d_model`, or a latent rank in an up-projection.
    """
    d, (n, g), latent = model.d_model, own_heads(model, tp), model.latent
    out = {"out": ("ngkd", (n, g, model.value_width, d))}
    query = {"query": ("dngk", ((latent and latent.q_rank) or d, n, g, model.key_width))}
    if not latent:
        return {**query, **dict.fromkeys(("key", "value"), ("dnk", (d, n, model.width))), **out}
    rank = latent.q_rank
    return {
        **({"query_down": ("dr", (d, rank)), "query_norm": ("d", (rank,))} if rank else {}),
        **query,
        "kv_down": ("dr", (d, latent.kv_rank + latent.rope_dim)),
        "kv_norm": ("d", (latent.kv_rank,)),
        "kv_up": ("dnk", (latent.kv_rank, n, model.width + latent.value_dim)),
        **out,
    }


def latent_ranks(model: Architecture) -> dict[str, int]:
    """Give the widths, besides the model's own, along which weights are sharded."""
    ranks = model.latent.model_dump(include={"q_rank", "kv_rank"}) if model.latent else {}
    return {f"latent.{name}": rank for name, rank in ranks.items() if rank}


def kept_widths(model: Architecture, tp: int) -> dict[str, int]:
    """Give the elements per token, on one device, of each tensor that `remat` may keep."""
    (n, g), key, value = own_heads(model, tp), model.key_width, model.value_width
    return {"query": n * g * key, "key": n * key, "value": n * value, "context": n * g * value}


def cached_heads(model: Architecture, tp: int) -> list[tuple[int, int]]:
    """Give the heads and the width of a token's keys, then of its values, in one device's cache.

    Latent attention holds the rotary key and the latent instead, which all heads share.
    """
    if model.latent:
        return [(1, model.latent.rope_dim), (1, model.latent.kv_rank)]
    return [(own_heads(model, tp)[0], model.width)] * 2


def cached_tokens(sequence: int, window: int | None) -> int:
    return min(sequence, window or sequence)


def attention_products(
    model: Architecture, sequence: int, window: int | None, is_decode: bool
) -> float:
    """Count the multiply-adds of an average token's scores and context, in one layer."""
    reach, width = cached_tokens(sequence, window), model.key_width + model.value_width
    if is_decode:
        latent = model.latent
        return model.heads * reach * (2 * latent.kv_rank + latent.rope_dim if latent else width)
    if model.window_kind == "chunked":
        chunks, rest = divmod(sequence, reach)
        pairs = (chunks * reach**2 + rest**2) / 2
    else:
        pairs = sequence * reach - reach**2 / 2
    return model.heads * width * pairs / sequence
