"""The obvious FastAPI + ONNX Runtime service: no keys, guards or monitor. One route also logs each request."""

import os

import numpy as np
import onnxruntime
import sqlalchemy as sa
from fastapi import FastAPI
from pydantic import BaseModel

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["ACTOR"], options)
engine = sa.create_engine(os.environ["DATABASE_URL"], pool_size=40)
log = sa.Table(
    "log",
    sa.MetaData(),
    sa.Column("id", sa.BigInteger, primary_key=True),
    sa.Column("device", sa.Text),
    sa.Column("state", sa.JSON),
    sa.Column("action", sa.JSON),
)
log.create(engine, checkfirst=True)
app = FastAPI()


class Question(BaseModel):
    device: str
    state: list[float]


class Answer(BaseModel):
    action: list[float]


def infer(question):
    return session.run(None, {"state": np.array([question.state], np.float32)})[0][0].tolist()


@app.post("/act")
async def act(question: Question) -> Answer:
    return Answer(action=infer(question))


@app.post("/act-and-insert")
def act_and_insert(question: Question) -> Answer:
    action = infer(question)
    with engine.begin() as connection:
        connection.execute(log.insert(), {"device": question.device, "state": question.state, "action": action})
    return Answer(action=action)
