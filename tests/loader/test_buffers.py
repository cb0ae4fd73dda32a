import torch

from torch_spottarget.loader.buffers import Buffers


def test_memory_is_reused_only_after_its_last_view_is_gone():
    x, buffers, index = torch.randn(5000, 128), Buffers(), torch.arange(4000)
    view = buffers.gather(x, index)[:10].numpy()
    address = view.ctypes.data
    other = buffers.gather(x, index + 7)
    assert torch.equal(torch.from_numpy(view), x[:10]) and torch.equal(other, x[7:4007])
    del view
    again = buffers.gather(x, index.flip(0))
    assert again.data_ptr() == address and torch.equal(again, x[:4000].flip(0))
    del again
    assert torch.equal(buffers.gather(x, index.repeat(3)), x[:4000].repeat(3, 1))
