"""The 22 queries, with the specification's substitution parameters drawn from a seed. Both databases get one text."""

import re
from pathlib import Path
from random import Random

_TEMPLATES = re.split(r"^-- Q\d+ .*\n", Path(__file__).with_suffix(".sql").read_text(), flags=re.MULTILINE)
NUMBERS = range(1, len(_TEMPLATES))

_NATIONS = {
    "AFRICA": ["ALGERIA", "ETHIOPIA", "KENYA", "MOROCCO", "MOZAMBIQUE"],
    "AMERICA": ["ARGENTINA", "BRAZIL", "CANADA", "PERU", "UNITED STATES"],
    "ASIA": ["INDIA", "INDONESIA", "JAPAN", "CHINA", "VIETNAM"],
    "EUROPE": ["FRANCE", "GERMANY", "ROMANIA", "RUSSIA", "UNITED KINGDOM"],
    "MIDDLE EAST": ["EGYPT", "IRAN", "IRAQ", "JORDAN", "SAUDI ARABIA"],
}
_COLORS = """
    almond antique aquamarine azure beige bisque black blanched blue blush brown burlywood burnished chartreuse chiffon
    chocolate coral cornflower cornsilk cream cyan dark deep dim dodger drab firebrick floral forest frosted gainsboro
    ghost goldenrod green grey honeydew hot indian ivory khaki lace lavender lawn lemon light lime linen magenta maroon
    medium metallic midnight mint misty moccasin navajo navy olive orange orchid pale papaya peach peru pink plum powder
    puff purple red rose rosy royal saddle salmon sandy seashell sienna sky slate smoke snow spring steel tan thistle
    tomato turquoise violet wheat white yellow
"""


def query(number: int, seed: int = 0, scale: float = 1) -> str:
    return _TEMPLATES[number].format_map(_parameters(number, Random(f"{number}/{seed}"), scale)).strip()


def _parameters(number: int, random: Random, scale: float) -> dict[str, object]:
    pick, between = random.choice, random.randint

    def month(first: int, last: int) -> str:
        """The first day of a month, counted from January 1993."""
        years, months = divmod(between(first, last), 12)
        return f"{1993 + years}-{months + 1:02}-01"

    region = pick(list(_NATIONS))
    brands = [f"Brand#{between(1, 5)}{between(1, 5)}" for _ in range(3)]
    dates = {3: f"1995-03-{between(1, 31):02}", 4: month(0, 57), 10: month(1, 24), 14: month(0, 59), 15: month(0, 57)}
    return {
        "adjective": pick(["special", "pending", "unusual", "express"]),
        "brand": brands[0],
        "brands": brands,
        "codes": ", ".join(f"'{code}'" for code in random.sample(range(10, 35), 7)),
        "color": pick(_COLORS.split()),
        "container": pick(["SM ", "LG ", "MED ", "JUMBO ", "WRAP "])
        + pick(["CASE", "BOX", "BAG", "JAR", "PKG", "PACK", "CAN", "DRUM"]),
        "date": dates.get(number, f"{between(1993, 1997)}-01-01"),
        "days": between(60, 120),
        "discount": f"0.0{between(2, 9)}",
        "finish": pick(["ANODIZED", "BURNISHED", "PLATED", "POLISHED", "BRUSHED"]),
        "fraction": f"{0.0001 / scale:.10f}",
        "grade": pick(["STANDARD", "SMALL", "MEDIUM", "LARGE", "ECONOMY", "PROMO"]),
        "metal": pick(["TIN", "NICKEL", "BRASS", "STEEL", "COPPER"]),
        "modes": random.sample(["REG AIR", "AIR", "RAIL", "SHIP", "TRUCK", "MAIL", "FOB"], 2),
        "nation": pick(_NATIONS[region]),
        "nations": random.sample([nation for nations in _NATIONS.values() for nation in nations], 2),
        "noun": pick(["packages", "requests", "accounts", "deposits"]),
        "quantities": [between(1, 10), between(10, 20), between(20, 30)],
        "quantity": between(312, 315) if number == 18 else between(24, 25),
        "region": region,
        "segment": pick(["AUTOMOBILE", "BUILDING", "FURNITURE", "MACHINERY", "HOUSEHOLD"]),
        "size": between(1, 50),
        "sizes": ", ".join(map(str, random.sample(range(1, 51), 8))),
    }
