import dataclasses
import json
import random
import shutil
from pathlib import Path

import pytest

import lwot
from lwot.shm.recipe_file import save_recipe
from lwot.shm.recipes import RECIPES, WAVES, find_recipe
from tests.helpers import toy_panel


@pytest.fixture(autouse=True)
def data_set(run):
    lwot.data.save(toy_panel(10), "toy.h5")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"name": "Waves"}', WAVES),
        ("{“name”:\xa0“paper”}", lwot.Recipe()),
        ('{"Name": " PAPER "}', lwot.Recipe()),
        (
            '{"steps": 2e2, "Source batch": "8", "rate": 1, "hidden": [4]}',
            dataclasses.replace(WAVES, steps=200, source_batch=8, rate=1.0, hidden=(4,)),
        ),
    ],
)
def test_a_file_changes_the_recipe_that_it_names(text, expected):
    Path("recipe.json").write_text(text, "utf-16")
    assert repr(find_recipe("recipe.json")) == repr(expected)


@pytest.mark.parametrize("recipe", RECIPES.values())
def test_a_saved_recipe_is_read_back(recipe):
    save_recipe(recipe, "recipe.json")
    assert find_recipe("recipe.json") == recipe


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"rate": NaN}', "rate to be a finite number of 0 or more, got nan"),
        ('{"rate": -0.01}', "rate to be a finite number of 0 or more, got -0.01"),
        ('{"rate": 0}', "rate to be above 0"),
        ('{"decay": 1e999}', "decay to be a finite number"),
        ('{"rate": "0,01"}', "got '0,01'"),
        ('{"dropout": 1}', "dropout to be a number from 0 to under 1"),
        ('{"steps": 2.5}', "steps to be a whole number"),
        ('{"steps": true}', "steps to be a whole number"),
        ('{"steps": 1e12}', "steps to be at most 100,000,000"),
        ('{"map_steps": 0}', "map_steps to be at least 1"),
        ('{"anneal": "sometimes"}', "anneal to be true or false"),
        ('{"hidden": []}', "hidden to be a list of 1 to 64"),
        ('{"hidden": [8, -1]}', "each of hidden to be at least 1"),
        ('{"name": "paper", "taps": [3]}', "got 4, 1 and 4"),
        ('{"name": "wave"}', "choose from waves, paper"),
        ('{"name": 3}', "no recipe named '3'"),
        ('{"step": 5}', "did you mean steps?"),
        ('{"steps": 5, "Steps": 6}', "gives steps twice"),
        ('{\n"steps": 5 "rate": 1}', 'line 2, `"steps": 5 "rate": 1}`, is not JSON'),
        ("[1]", "expected settings in braces"),
        ("", "it is empty"),
    ],
)
def test_a_wrong_recipe_gets_one_line(run, text, message):
    Path("recipe.json").write_text(text)
    error = run("train toy.h5 --recipe recipe.json -o model", fails=True)
    assert error.startswith("lwot: error: recipe.json: ")
    assert message in error
    assert not Path("model").exists()


def test_any_setting_gives_a_model_or_one_line():
    draw = random.Random(0)
    names = [field.name for field in dataclasses.fields(lwot.Recipe)][1:]
    values = [None, True, -1, 0, 1, 3, 0.5, 1e30, "x", "", [], [1], [2, 2, 2, 2], [900] * 4, [[1]], {}]
    data = toy_panel(6)
    trained = 0
    for _ in range(200):
        settings = {"name": "paper", "steps": 1, draw.choice(names): draw.choice(values)}
        if settings.get("hidden") == [900] * 4 or settings.get("filters") == [900] * 4:
            continue  # right, but slow
        Path("recipe.json").write_text(json.dumps(settings))
        try:
            lwot.train(data, data, recipe="recipe.json")
            trained += 1
        except (lwot.InputError, lwot.DivergenceError) as error:
            assert "\n" not in str(error)
    assert trained > 10


def test_a_rate_that_diverges_gets_one_line(run):
    Path("recipe.json").write_text('{"rate": 1e6, "steps": 20}')
    shutil.copy(Path(__file__).parents[1] / "cases" / "source.h5", ".")
    assert "try a lower learning rate" in run("train source.h5 --recipe recipe.json -o model", fails=True)


@pytest.mark.parametrize("seed", [-1, 2**63])
@pytest.mark.parametrize("line", ["tune toy.h5", "train toy.h5 -o model", "fleet toy.h5 toy.h5"])
def test_a_wrong_seed_gets_one_line(run, line, seed):
    assert "expected a seed from 0" in run(f"{line} --seed {seed}", fails=True)
    assert list(Path().iterdir()) == [Path("toy.h5")]
