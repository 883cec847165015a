"""The same actor in Triton, through PyTriton, with dynamic batching and nothing but HTTP on."""

import os

import numpy as np
import onnxruntime
from pytriton.decorators import batch
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["ACTOR"], options)


@batch
def infer(state):
    return {"action": session.run(None, {"state": state})[0]}


def described(ends):
    return [Tensor(name=end.name, dtype=np.float32, shape=(end.shape[1],)) for end in ends]


config = TritonConfig(
    http_address="127.0.0.1",
    http_port=int(os.environ["PORT"]),
    allow_grpc=False,
    allow_metrics=False,
    allow_sagemaker=False,
    allow_vertex_ai=False,
)
with Triton(config=config, workspace=os.environ["WORKSPACE"]) as triton:
    ends = described(session.get_inputs()), described(session.get_outputs())
    triton.bind("rig", infer, *ends, config=ModelConfig(max_batch_size=64))
    triton.serve()
