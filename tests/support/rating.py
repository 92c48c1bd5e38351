"""Raw scores from a rating table alone, as the manual says to find them."""

import numpy as np
import pandas as pd


def band_of(rows, x, suffix=""):
    """The one of a column's rows of the table that holds a value."""
    kind, value, high = (name + suffix for name in ("kind", "value", "high"))
    by_kind = {row[kind]: row for row in rows}
    if pd.isna(x):
        return by_kind["missing"]
    if "range" not in by_kind:
        levels = {row[value]: row for row in rows if row[kind] == "level"}
        return levels.get(str(x)) or by_kind.get("other") or by_kind["unseen"]
    x = x.timestamp() if isinstance(x, pd.Timestamp) else x
    special = [row for row in rows if row[kind] == "special" and row[high] == x]
    return next(iter(special or (row for row in rows if row[kind] == "range" and x <= row[high])))


def effect_of(rows, x, amount):
    row = band_of(rows, x)
    if row["kind"] != "range":
        return row[amount]
    x = x.timestamp() if isinstance(x, pd.Timestamp) else x
    d = x - row["low"] if np.isfinite(row["low"]) else x
    terms = enumerate((row.get(name, 0) for name in ("linear", "quadratic", "cubic")), 1)
    return row[amount] + sum(size * d**power for power, size in terms if size)


def scores_by_table(table, X, amount="effect"):
    scores, table = np.full(len(X), float(table[amount].iloc[0])), table[table["kind"] != "base"]
    is_pair = table["column_2"].notna() if "column_2" in table else table["kind"].isna()
    for name, rows in table[~is_pair].groupby("column"):
        records = rows.to_dict("records")
        scores += [effect_of(records, x, amount) for x in X[name]]
    for names, rows in table[is_pair].groupby(["column", "column_2"]) if is_pair.any() else ():
        records = rows.to_dict("records")
        for place, (x, other) in enumerate(X[list(names)].itertuples(index=False)):
            first = band_of(records, x)
            line = [
                r for r in records if (r["kind"], r["value"]) == (first["kind"], first["value"])
            ]
            scores[place] += band_of(line, other, "_2")[amount]
    return scores
