"""Models that other people wrote."""

import io
import pickle
import threading

import pytest
import torch
from torch import nn

import sealift
from support import assert_same_tensor, copied

SKORCH = """
    import subprocess, sys, numpy, torch
    from skorch import NeuralNetClassifier
    from torch import nn
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(20, 1000), nn.ReLU(), nn.Linear(1000, 2))
        def forward(self, x):
            return self.layers(x).softmax(-1)
    x = numpy.random.default_rng(0).normal(size=(200, 20)).astype("f4")
    y = (x[:, 0] > 0).astype("i8")
    net = NeuralNetClassifier(Classifier, max_epochs=2, optimizer=torch.optim.Adam, verbose=0)
    program = (
        "import sealift, sys; net, x, y = sealift.load(sys.stdin.buffer, trusted=True);"
        "sealift.save(net.initialize().fit(x, y), sys.stdout.buffer)"
    )
    sent = sealift.dumps((net, x, y))
    done = subprocess.run([sys.executable, "-c", program], input=sent, cwd="/", stdout=-1)
    assert not net.initialized_
    fitted = sealift.loads(done.stdout, trusted=True)
    assert type(fitted.module_) is Classifier and len(fitted.history) == 2

    weight = fitted.module_.layers[0].weight
    before, attributes = weight.clone(), dict(vars(fitted))
    frames = [numpy.frombuffer(frame, "u1") for frame in sealift.serialize(fitted)]
    assert any(numpy.shares_memory(frame, weight.detach().numpy()) for frame in frames)
    assert attributes.keys() == vars(fitted).keys() and torch.equal(weight, before)
    assert all(vars(fitted)[name] is value for name, value in attributes.items())
    assert torch.equal(sealift.load_state_dict(frames)["module_.layers.0.weight"], weight)

    fitted.partial_fit(x, y)
    assert fitted.optimizer_.state[weight]["step"] == 8 and not torch.equal(weight, before)
    print(len(fitted.history), fitted.predict(x).shape)
"""


def test_a_skorch_net_is_fitted_in_another_process_and_keeps_training_at_home(script):
    assert script(SKORCH) == "4 (200,)"


def archive(value):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


class Layer(nn.Linear):
    pass


class Nesting:
    def __getstate__(self):
        return {"pickled": pickle.dumps(self.first), "archived": archive(self.second)}

    def __setstate__(self, state):
        self.first = pickle.loads(state["pickled"])
        self.second = torch.load(io.BytesIO(state["archived"]))


class Derived(Nesting):
    def __getstate__(self):
        return super().__getstate__() | {"more": 1}


def test_nested_pickles_join_the_graph(worker):
    holder = Derived()
    holder.first = Layer(200, 200)
    holder.second = holder.first.weight
    assert len(sealift.dumps(holder)) < 200_000
    assert worker(lambda one: one.second is one.first.weight, holder)
    assert type(copied(holder, trusted=True).first) is Layer


class Toggling:
    def __getstate__(self):
        lock = vars(self.model).pop("lock")
        data = pickle.dumps(self.model.eval())
        self.model.train().lock = lock
        return data

    def __setstate__(self, data):
        self.model = pickle.loads(data)


def test_a_nested_part_arrives_as_it_was_when_it_was_pickled(worker):
    holder = Toggling()
    holder.model = Layer(1, 1)
    holder.model.lock = threading.Lock()
    assert worker(lambda one: one.model.training, holder) is False
    assert holder.model.training


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small", "swin_t", "convnext_tiny"])
def test_a_torchvision_model_gives_the_same_output(name, worker, path):
    import torchvision

    model, image = torchvision.models.get_model(name).eval(), torch.randn(1, 3, 64, 64)
    sealift.save(model, path)
    assert_same_tensor(worker(lambda: sealift.load(path, trusted=True)(image)), model(image))
    assert_same_tensor(sealift.load(path)(image), model(image))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("distilbert/distilgpt2", "AutoModelForCausalLM"),
        ("google-t5/t5-small", "AutoModelForSeq2SeqLM"),
    ],
)
def test_a_hugging_face_model_keeps_its_ties_and_output(name, kind, worker, path):
    import transformers

    try:
        model = getattr(transformers, kind).from_pretrained(name).eval()
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")
    tokens = torch.tensor([[5, 17, 300]])

    def run(model):
        tied = model.get_input_embeddings().weight is model.get_output_embeddings().weight
        return tied, model(input_ids=tokens, labels=tokens).logits

    sealift.save(model, path)
    assert path.stat().st_size < 1.01 * sum(one.nbytes for one in model.parameters())
    tied, logits = worker(lambda: run(sealift.load(path, trusted=True)))
    assert tied
    assert_same_tensor(logits, run(model)[1])
    with torch.device("meta"):
        empty = type(model)(model.config)
    sealift.restore(empty, path)
    assert_same_tensor(run(empty)[1], logits)
