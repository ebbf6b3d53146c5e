"""Each read is true, or is on a line that is marked as unknown and gets zeros."""

import io
import threading
import warnings

import torch

warnings.simplefilter("ignore")
assert torch.cuda.is_available()
assert torch.cuda.device_count() == 1


def work(device):
    x = torch.arange(12, device=device).view(3, 4)
    x[1] += 10
    x.t()[0].mul_(2)
    mask = x % 3 == 0
    floats = torch.zeros(3, 4, device=device)
    copy = torch.empty(3, 4, dtype=torch.int32, device=device).copy_(x)
    host = torch.empty(3, 4, dtype=torch.int64).copy_(x)
    thread = threading.Thread(target=torch.inference_mode()(lambda: copy.add_(1)))
    thread.start()
    thread.join()
    rows = torch.zeros(2, 9, dtype=torch.int64, device=device)
    for i, length in enumerate(x[0, 1:3]):
        rows[i, :length].fill_(1)
    rows.narrow(1, x[0, 3], 2).add_(5)
    rows.copy_(rows.contiguous())
    on_host = torch.tensor([10, 20, 30])
    on_host[x[0, 2]] += 7
    return [
        rows.tolist(),
        on_host.tolist(),
        floats.masked_select(mask).shape,
        floats.repeat_interleave(x[0], 1).shape,
        torch.empty(x[0, 3], 2, device=device).shape,
        torch.equal(x[0, 1], x[0, 2]),
        x.tolist(),
        copy.cpu().numpy().tolist(),
        host.tolist(),
        x[mask].tolist(),
        mask.nonzero().tolist(),
        x.cumsum(1).max(0).indices.tolist(),
        torch.tensor([1, 2]).to(device).repeat_interleave(x[0, 1:3]).tolist(),
        torch.ones_like(floats, dtype=torch.bool).all().item(),
        torch.equal(x, copy),
        torch.equal(x, x),
        floats[mask].shape,
        floats[:, : x[0, 2]].shape,
        torch.zeros(x[0, 3], device=device).shape,
        floats.view(x[0, 2], -1).shape,
        f"{x[2, 3]}",
        list(range(x[0, 3])),
    ]


assert work("cuda") == work("cpu")
with torch.inference_mode():
    assert work("cuda") == work("cpu")
with torch.device("cuda"):
    assert torch.arange(5).sum().item() == 10

scores = torch.randn(2, 5000, device="cuda")
assert scores.argmax(-1).tolist() == [0, 0]  # unknown
torch.nn.Embedding(5000, 1).cuda()(torch.ones(1, dtype=torch.int64, device="cuda"))
assert scores.argmax(-1).tolist() == [1666, 1666]
for best, ids in (scores.topk(5), scores.sort()):
    assert ids.gather(1, best.softmax(1).multinomial(1)).tolist() == [[1666], [1666]]
assert torch.distributions.Categorical(logits=scores).sample().tolist() == [1666, 1666]
assert scores.topk(1).indices.tolist() == [[1666], [1666]]
assert scores.topk(2).indices.tolist() == [[0, 0], [0, 0]]  # unknown
assert len(scores.argmax(-1).unique()) == 1  # unknown


class Router(torch.nn.Module):
    def forward(self, scores):
        return scores.argmax(-1)


assert Router()(scores).tolist() == [0, 0]  # unknown
assert scores.sum().item() == 0  # unknown
assert scores[:, :8].argmax(-1).tolist() == [0, 0]  # unknown
assert torch.empty(2, dtype=torch.int64, device="cuda").tolist() == [0, 0]  # unknown

known = torch.ones(2, dtype=torch.int64, device="cuda")
known[:1] += scores[0, :1] > 0
assert known.tolist() == [0, 0]  # unknown

known = torch.ones(2, dtype=torch.int64, device="cuda")
torch.jit.CompilationUnit("def f(x):\n  x.add_(1)\n").f(known)
assert known.tolist() == [0, 0]  # unknown

known = torch.ones(2, dtype=torch.int64, device="cuda")
known.untyped_storage().copy_(torch.zeros(16, dtype=torch.uint8).untyped_storage())
assert known.tolist() == [0, 0]  # unknown

count, ones = torch.zeros(1, dtype=torch.int64), torch.ones(2, dtype=torch.int64, device="cuda")
thread = threading.Thread(target=lambda: [count.add_(1) for _ in range(2000)])
thread.start()
while thread.is_alive():
    assert ones.sum().item() == 2
assert count.item() == 2000

loss = scores.mean()
logged = [f"{loss:.2f}", repr(loss), round(loss.item() / 3, 2), (loss.cpu() * 2).item()]
logged += scores[0, :2].tolist()
assert not (loss.isnan() | loss.isinf())
torch.save(scores, io.BytesIO())
assert logged[2] < 1  # unknown
assert int(logged[3] + 2) == 2  # unknown
assert not logged[4]  # unknown
assert not scores.cpu().abs().sum() > 1  # unknown
assert scores.cpu().numpy().shape == (2, 5000)  # unknown
assert float(loss) == 0  # unknown
assert float(logged[2]) is not None  # unknown
assert (torch.tensor(logged[4:]) > 0.1).shape == (2,)  # unknown


@torch.library.custom_op("test::count", mutates_args=["n"])
def count_up(n: torch.Tensor) -> torch.Tensor:
    return n.add_(5).float()


known = torch.zeros(1, dtype=torch.int64, device="cuda")
count_up(known)
assert known.item() == 0  # unknown

# A backward pass counts a mask, and Inductor works out constants, both on the device.
source = torch.ones(4, device="cuda", requires_grad=True)
trained = torch.zeros(8).cuda().masked_scatter(torch.arange(8).cuda() < 4, source).sum()
logged = float(trained.detach())
trained.backward()
assert min(logged, trained.item()) == 0
assert float(loss) == 0  # unknown
steps, flags = torch.zeros(2, dtype=torch.int64).cuda(), torch.ones(2, dtype=torch.bool).cuda()
torch.compile(lambda x, n: (x * (torch.ones_like(x) + 1), n.add_(1)))(scores, steps)
assert flags.all()
assert steps.tolist() == [0, 0]  # unknown
