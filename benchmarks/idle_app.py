"""The peer for single requests: an ordinary FastAPI handler that computes nothing."""

from fastapi import FastAPI
from pydantic import BaseModel

app = FastAPI()


class Question(BaseModel):
    tree: str
    theta: list[float]


class Answer(BaseModel):
    status: str
    loss: float
    gradient: list[float]


@app.post("/v1/datasets/{dataset}/evaluate")
async def evaluate(dataset: str, question: Question) -> Answer:
    return Answer(status="ok", loss=0.0, gradient=question.theta)
