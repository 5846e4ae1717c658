import numpy as np

from semiparse.ir import F64, I64, Builder
from semiparse.ir.heap import Heap
from tests.ir.running import each_way


@each_way
def test_a_heap_sorts(run):
    b = Builder("sort")
    keys, order, heap = b.array("keys", F64, 1), b.array("order", I64, 1), Heap(b, "heap", size="count")
    with b.loop("i", 0, b.integer("count") - 1) as i:
        heap.push(keys[i], i)
    with b.loop("i", 0, b.integer("count") - 1) as i:
        order[i] = heap.pop()[1]
    given, found = np.random.default_rng(0).integers(0, 20, 50).astype(F64), np.zeros(50, I64)
    run(b.kernel, 1, keys=given, order=found, count=50)
    assert sorted(found) == list(range(50))
    assert given[found].tolist() == sorted(given)
