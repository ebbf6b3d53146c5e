// The recurrence of gated linear attention: a token at a time, or in chunks.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/linalg_solve_triangular.h>

#include <algorithm>

namespace memprof::decoder {

inline constexpr std::int64_t chunk_tokens = 64;

/// Each is FP32 [batch, heads, tokens, width]. The last two have a width of 1.
struct Tokens {
  at::Tensor q;
  at::Tensor k;
  at::Tensor v;
  at::Tensor strength;
  at::Tensor log_decay;
};

/// Pads the tokens, and makes each tensor [batch, heads, chunks, size, width].
inline void cut_into_chunks(Tokens& t, std::int64_t size) {
  const std::int64_t length = t.q.size(2);
  for (at::Tensor* x : {&t.q, &t.k, &t.v, &t.strength, &t.log_decay}) {
    *x = at::constant_pad_nd(*x, {0, 0, 0, (size - length % size) % size}).unflatten(2, {-1, size});
  }
}

/// For each token: state = decay * state + k^T * strength * (v - k * decay * state), and the output
/// is q * state. Outputs are [batch, tokens, heads, width].
struct DeltaRule {
  /// FP32 [batch, heads, key width, value width].
  at::Tensor state;
  at::ScalarType output_type;
  /// Then nothing is padded either.
  bool in_place;
  /// Where there are no values, a loop may skip the turns that only allocate again what earlier
  /// turns have: most chunks, and after the first step most rows of a chunk.
  bool skips_chunks;
  bool skips_rows;

  at::Tensor decayed(const at::Tensor& log_decay) const {
    return in_place ? state.mul_(log_decay.exp()) : state.mul(log_decay.exp());
  }

  at::Tensor written(const at::Tensor& old, const at::Tensor& k, const at::Tensor& v) const {
    if (!in_place) return old.add(k.mT().matmul(v));
    old.flatten(0, 1).baddbmm_(k.flatten(0, 1).mT(), v.flatten(0, 1));
    return old;
  }

  at::Tensor step(const Tokens& t) {
    state = decayed(t.log_decay);
    state = written(state, t.k, t.v.sub(t.k.matmul(state)).mul_(t.strength));
    return t.q.matmul(state).transpose(1, 2).contiguous().to(output_type);
  }

  /// Turns a strictly lower triangle L into the inverse of 1 - L, a row at a time. Returns its last
  /// copy of the finished rows, which Transformers keeps too.
  at::Tensor invert(const at::Tensor& lower) const {
    const std::int64_t size = lower.size(-1);
    at::Tensor finished;
    for (std::int64_t i = skips_rows ? size - 1 : 1; i < size; ++i) {
      const at::Tensor row = lower.select(-2, i).narrow(-1, 0, i);
      finished = lower.narrow(-2, 0, i).narrow(-1, 0, i).clone();
      row.add_(row.unsqueeze(-1).mul(finished).sum(-2));
    }
    lower.diagonal(0, -2, -1).add_(1);
    return finished;
  }

  /// Works out within each chunk, for all chunks at once, what its tokens write. Then it carries
  /// the state from one chunk to the next.
  at::Tensor in_chunks(Tokens t) {
    const std::int64_t length = t.q.size(2);
    const std::int64_t size = in_place ? std::min(length, chunk_tokens) : chunk_tokens;
    cut_into_chunks(t, size);
    const at::Tensor strong_v = t.v.mul(t.strength);
    const at::Tensor strong_k = t.k.mul(t.strength);
    // Since the chunk began; and from each token to each later one.
    const at::Tensor faded = t.log_decay = t.log_decay.cumsum(-2);
    const at::Tensor between = faded.sub(faded.mT()).tril_().exp_().tril_();
    at::Tensor within = strong_k.matmul(t.k.mT()).mul_(between).neg_().tril_(-1);
    const at::Tensor held = invert(within);
    t.v = within.matmul(strong_v);
    const at::Tensor recall = within.matmul(strong_k.mul(faded.exp()));

    const at::Tensor out = at::empty_like(t.v);
    const std::int64_t chunks = skips_chunks ? std::min<std::int64_t>(out.size(2), 2) : out.size(2);
    // Transformers holds the last chunk's of these to the end.
    at::Tensor recalled;
    at::Tensor fresh;
    at::Tensor from_past;
    for (std::int64_t i = 0; i < chunks; ++i) {
      const at::Tensor q = t.q.select(2, i);
      const at::Tensor k = t.k.select(2, i);
      const at::Tensor so_far = faded.select(2, i);
      const at::Tensor in_all = so_far.narrow(2, size - 1, 1);
      within = q.matmul(k.mT()).mul_(between.select(2, i));
      recalled = recall.select(2, i).matmul(state);
      fresh = t.v.select(2, i).sub(recalled);
      from_past = q.mul(so_far.exp()).matmul(state);
      out.select(2, i).copy_(within.matmul(fresh).add_(from_past));
      state = written(decayed(in_all), k.mul(in_all.sub(so_far).exp_()), fresh);
    }
    return out.flatten(2, 3).narrow(2, 0, length).transpose(1, 2).contiguous().to(output_type);
  }

  /// The same by solving each chunk's triangular system, with the tensors that Transformers then
  /// has.
  at::Tensor in_solved_chunks(Tokens t) {
    const std::int64_t length = t.q.size(2);
    cut_into_chunks(t, chunk_tokens);
    const at::Tensor strong_v = t.v.mul(t.strength);
    const at::Tensor strong_k = t.k.mul(t.strength);
    const at::Tensor faded = t.log_decay.cumsum(-2);
    const at::Tensor between = faded.sub(faded.mT()).tril_().exp_().tril_();
    const at::Tensor system = strong_k.matmul(t.k.mT()).mul_(between);
    const at::Tensor within = t.q.matmul(t.k.mT()).mul_(between);
    const at::Tensor faded_k = strong_k.mul(faded.exp());
    const auto solve = [&](const at::Tensor& right) {
      return at::linalg_solve_triangular(system, right, /*upper=*/false, /*left=*/true,
                                         /*unitriangular=*/true);
    };
    const at::Tensor values = solve(strong_v);
    const at::Tensor recall = solve(faded_k);

    at::Tensor out = at::empty_like(values);
    const at::Tensor in_all = faded.narrow(-2, chunk_tokens - 1, 1);
    t.q = t.q.mul(faded.exp());
    t.k = t.k.mul(in_all.sub(faded).exp_());
    const std::int64_t chunks = skips_chunks ? std::min<std::int64_t>(out.size(2), 2) : out.size(2);
    at::Tensor fresh;
    at::Tensor from_past;
    for (std::int64_t i = 0; i < chunks; ++i) {
      fresh = values.select(2, i).sub(recall.select(2, i).matmul(state));
      from_past = t.q.select(2, i).matmul(state);
      out.select(2, i).copy_(within.select(2, i).matmul(fresh).add_(from_past));
      state = written(decayed(in_all.select(2, i)), t.k.select(2, i), fresh);
    }
    out = out.reshape({out.size(0), out.size(1), -1, out.size(4)});
    return out.narrow(2, 0, length)
        .transpose(1, 2)
        .to(output_type, false, true, at::MemoryFormat::Contiguous);
  }
};

}  // namespace memprof::decoder
