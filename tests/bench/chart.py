"""Draws the bf16 rows of `fp8 bench --json`, on standard input, as the manual's SVG chart."""

import json
import sys
from html import escape

LEFT, WIDTH, ROW, TOP = 215, 420, 20, 52


def main() -> None:
    report = json.load(sys.stdin)
    rows = [row for row in report["rows"] if "/bf16" in row["name"] and row["against"] == "floor"]
    rows = [row for row in rows if row["name"].count("/") < 3]  # those of the usual input
    bottom = TOP + ROW * len(rows)
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{bottom + 12}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="#fff"/>'
    )
    title = f"Speed as a share of the memory floor ({report['description']})"
    print(f'<text x="12" y="20" font-size="14" font-weight="bold">{escape(title)}</text>')
    for percent in range(0, 101, 25):
        x = LEFT + WIDTH * percent // 100
        print(f'<path d="M{x} {TOP - 4}V{bottom}" stroke="#ccc"/>')
        print(f'<text x="{x}" y="{TOP - 9}" text-anchor="middle" fill="#555">{percent}%</text>')
    for index, row in enumerate(rows):
        y = TOP + ROW * index
        name = escape(row["name"])
        print(f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{name}</text>')
        length = WIDTH * row["ratio"]
        print(f'<rect x="{LEFT}" y="{y + 2}" width="{length:.0f}" height="14" fill="#2f6fb3"/>')
    print("</svg>")


if __name__ == "__main__":
    main()
