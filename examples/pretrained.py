"""A pretrained Hugging Face model with a frozen body. Only its new head is trained and uploaded.

It needs `pip install "agefl[huggingface]"`, and downloads 90 MB. The task is to tell which of three
operations a short sentence asks for; put your own `datasets.load_dataset(...)` in its place.
"""

import itertools

from datasets import Dataset
from torch import nn
from transformers import AutoModel, AutoTokenizer

import agefl

PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"
REQUESTS = {
    "switch on": ["turn on the {}", "start the {}", "power up the {}", "get the {} going"],
    "switch off": ["turn off the {}", "stop the {} now", "shut down the {}", "halt the {}"],
    "ask": [
        "is the {} running?",
        "how is the {} doing?",
        "what state is the {} in?",
        "check the {}",
    ],
}
MACHINES = ["pump", "fan", "drill", "crane", "press", "heater", "mixer", "lathe", "boiler", "saw"]


def sentences():
    rows = [
        {"text": form.format(machine), "label": label}
        for label, forms in REQUESTS.items()
        for form, machine in itertools.product(forms, MACHINES)
    ]
    tokenizer = AutoTokenizer.from_pretrained(PRETRAINED)
    tokens = Dataset.from_list(rows).map(
        lambda row: tokenizer(row["text"], padding="max_length", max_length=12, truncation=True)
    )
    return tokens.train_test_split(test_size=0.25, seed=0)


class Classifier(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.body = AutoModel.from_pretrained(PRETRAINED).requires_grad_(False)
        self.head = nn.Linear(self.body.config.hidden_size, classes)

    def forward(self, input_ids, attention_mask):
        tokens = self.body(input_ids, attention_mask).last_hidden_state
        mask = attention_mask[..., None]
        return self.head((tokens * mask).sum(dim=1) / mask.sum(dim=1))


if __name__ == "__main__":
    settings = {"rounds": 8, "network.devices": 3, "network.local_data": "partition"}
    settings |= {"network.deadline_s": 30, "learning.batch_size": 12}
    results = agefl.run(dataset=sentences, model=Classifier, overrides=settings)
    print(
        "accuracy",
        results.summary["accuracy"],
        "from uploads of",
        results.summary["model_bits"],
        "bits",
    )
