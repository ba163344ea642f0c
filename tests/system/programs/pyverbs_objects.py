"""Makes a few objects through pyverbs, and holds them until stdin ends."""

import sys

from pyverbs.cq import CQ, CompChannel
from pyverbs.device import Context
from pyverbs.enums import IBV_ACCESS_LOCAL_WRITE, IBV_QPT_RC
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPCap, QPInitAttr

context = Context(name="rxe0")
pd = PD(context)
cq = CQ(context, 8, None, CompChannel(context), 0)
mr = MR(pd, 4096, IBV_ACCESS_LOCAL_WRITE)
qp = QP(pd, QPInitAttr(qp_type=IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap()))
print("ready", flush=True)
sys.stdin.read()
