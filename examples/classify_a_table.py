"""Classify your own table

You have a table of people, a table of who knows whom, and a label for some of the people. In this tutorial
you predict the missing labels with `tgx classify`, check that the links helped, and reuse the model.
"""

# ## Two tables
#
# We make up 900 people in three clubs. Friends tend to share a club, while age and city give only a weak
# hint. Like a real table, this one has text, gaps and a column of no use. With files of your own, save them
# as CSV in UTF-8, check that each id in the links has exactly one row among the people, and skip to the next
# step.
import csv
import shlex
from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from tgx.cli import main

PEOPLE = 900
EPOCHS = 1000
CLUBS, CITIES = np.array(["chess", "choir", "rowing"]), np.array(["Oslo", "Rome", "Lima"])
out = Path("tgx-demo")
out.mkdir(exist_ok=True)

rng = np.random.default_rng(0)
club = rng.integers(3, size=PEOPLE)
place = np.array([[-2.2, 0], [0, 2.4], [2.2, 0]])[club] + rng.normal(0, 0.75, (PEOPLE, 2))
links = np.array([(i, j) for i, near in enumerate(KDTree(place).query(place, k=7)[1]) for j in near[1:]])
known = rng.random(PEOPLE) < 0.4

with open(out / "people.csv", "w", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["id", "age", "city", "phone", "club"])
    for i in range(PEOPLE):
        age = round(rng.normal(48 - 6 * club[i], 9)) if rng.random() < 0.95 else ""
        city = CITIES[club[i]] if rng.random() < 0.3 else rng.choice(CITIES)
        writer.writerow([f"p{i}", age, city, rng.integers(10**6, 10**7), CLUBS[club[i]] if known[i] else ""])
(out / "links.csv").write_text("source,target\n" + "".join(f"p{i},p{j}\n" for i, j in links))

for name in "people.csv", "links.csv":
    print(*(out / name).read_text().splitlines()[:5], "...", sep="\n")

# ## Train
#
# Name the column that holds the classes with `--label`, and the columns to leave out with `--ignore`. An
# empty label means that the class is unknown. In a shell, that is:
#
# ```sh
# tgx classify --edges links.csv --features people.csv --label club --ignore phone --predictions clubs.csv
# ```
#
# This script runs its commands through a small helper. It also trains three times, to see how much the score
# varies, and saves the best model.


def run(command):
    assert main(shlex.split(command)[1:]) == 0


tables = "--edges tgx-demo/links.csv --features tgx-demo/people.csv"
run(f"""tgx classify {tables} --label club --ignore phone --runs 3 --epochs {EPOCHS}
    --save tgx-demo/clubs.safetensors --predictions tgx-demo/clubs.csv --plot tgx-demo/table_filter.png""")

# Read the summary first, because it shows whether tgx understood your tables. Look for a postcode among the
# numbers, or a `?` among the classes. BernNet is the default model: a small network on each person's columns,
# followed by a learned [filter](design_a_filter.md) along the links. The accuracy comes from a fifth of the
# labelled people, whom training never saw.
#
# ![The learned response is largest at the lowest eigenvalues](table_filter.png)
#
# The plot shows the filter that the model learned. It is high on the left, which says that friends tend to be
# in the same club. A curve that rises to the right would say that they tend to differ.
#
# ## Did the links help?
#
# A filter of degree 0 ignores the links, so this run shows what the columns alone can do.
run(f"tgx classify {tables} --label club --ignore phone --runs 3 --epochs {EPOCHS} --K 0")

# ## Is another model better?
#
# `--model auto` compares models and settings on the validation people, and tests only the winner. Give it
# `--minutes` on your own data. A number of `--trials` keeps this example short and repeatable.
run(f"tgx classify {tables} --label club --ignore phone --epochs {EPOCHS} --model auto --trials 4")

# ## Look at the predictions
#
# The file of predictions has a row for every person, labelled or not.
with open(out / "clubs.csv", newline="") as file:
    rows = {row["node"]: row for row in csv.DictReader(file)}
print(rows["p0"])
predicted = np.array([list(CLUBS).index(rows[f"p{i}"]["class"]) for i in range(PEOPLE)])

figure = Figure(figsize=(9, 4), layout="constrained")
colors = np.array(["C0", "C1", "C2"])
views = {"The labels that we gave": np.where(known, colors[club], "0.8"), "Predicted": colors[predicted]}
for ax, (title, color) in zip(figure.subplots(1, 2), views.items(), strict=True):
    ax.add_collection(LineCollection(place[links], color="0.85", linewidth=0.5, zorder=0))
    ax.scatter(*place.T, c=color, s=10)
    ax.set(title=title, aspect="equal")
    ax.axis("off")
figure.savefig(out / "table_graph.png")

# ![The graph with the given labels, and with a predicted club for everyone](table_graph.png)
#
# ## Use the model again
#
# When the tables grow, `--load` applies the saved model with no training. The model remembers its columns,
# so you need neither `--label` nor `--ignore`. Its score leaves out the people that it was trained on.
with open(out / "people.csv", "a") as people, open(out / "links.csv", "a") as friends:
    people.write("newcomer,35,Lima,5550100,\n")
    friends.write("newcomer,p0\n")

run(f"tgx classify {tables} --load tgx-demo/clubs.safetensors --predictions tgx-demo/clubs.csv")
print((out / "clubs.csv").read_text().splitlines()[-1])

# ## Where to go next
#
# - [Graphs and tables](../data.md) says how each column is read, and what to do if one is misread.
# - [Classifying nodes](../classify.md) has the other models, the splits and the Python functions.
