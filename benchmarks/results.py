"""pytest-benchmark's timings as ratios, and as Markdown."""

from dataclasses import dataclass, field


@dataclass
class Result:
    name: str
    target: float
    floor: float | None
    seconds: dict = field(default_factory=dict)  # the median, for each contender
    peak_bytes: dict = field(default_factory=dict)

    def add(self, contender, seconds, peak_bytes=None):
        """Of a peer's variants, which follow a comma, the fastest stands for it."""
        name = contender.split(",")[0]
        if seconds < self.seconds.get(name, float("inf")):
            self.seconds[name] = seconds
            self.peak_bytes[name] = peak_bytes

    @property
    def ratio(self):
        peers = [seconds for contender, seconds in self.seconds.items() if contender != "lwot"]
        return min(peers) / self.seconds["lwot"] if peers and "lwot" in self.seconds else None


def collect(timings):
    results = {}
    for timing in timings:
        info = timing["extra_info"]
        result = results.setdefault(
            timing["group"], Result(timing["group"], info["target"], info.get("floor"))
        )
        contender, seconds = info["contender"], timing["stats"]["median"] / info["repeats"]
        result.add(contender, seconds, info.get("peak_bytes"))
        # lwot's time is the one from its turns with the fastest peer.
        if contender != "lwot" and seconds <= min(s for who, s in result.seconds.items() if who != "lwot"):
            result.seconds["lwot"] = info["lwot_beside"]
    return list(results.values())


def three_digits(value):
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def markdown(header, rows):
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def ratio_table(results):
    contenders = list(dict.fromkeys(contender for result in results for contender in result.seconds))
    rows = [
        [
            result.name,
            *(three_digits(1e3 * result.seconds[who]) if who in result.seconds else "" for who in contenders),
            f"**{result.ratio:.2f}×**" if result.ratio else "",
            f"{result.target:g}×" if result.ratio else "",
            f"{result.floor / result.seconds['lwot']:.0%}"
            if result.floor and "lwot" in result.seconds
            else "",
        ]
        for result in results
    ]
    columns = [
        column
        for column in zip(["Work, ms", *contenders, "Ratio", "Aim", "Share of floor"], *rows, strict=True)
        if any(column[1:])
    ]
    header, *rows = map(list, zip(*columns, strict=True))
    return markdown(header, rows)
