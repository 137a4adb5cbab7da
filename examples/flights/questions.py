"""The questions, as ORM statements that know nothing of the device."""

import datetime

from sqlalchemy import Double, case, cast, desc, distinct, except_, exists, extract, func, select
from sqlalchemy.orm import aliased

from examples.flights.tables import Airline, Airport, Flight, Plane, Weather

flights = func.count().label("flights")
delay = func.avg(Flight.dep_delay).label("delay")
month = extract("month", Flight.date).label("month")
flown = Flight.dep_delay.is_not(None)
in_its_weather = (Weather.origin == Flight.origin) & (Weather.time_hour == Flight.time_hour)

severity = case(
    (Flight.arr_delay.is_(None), "never arrived"),
    (Flight.arr_delay <= 0, "on time"),
    (Flight.arr_delay < 60, "late"),
    else_="very late",
).label("severity")
rain = (Weather.precip > 0).label("rain")
age = (2013 - Plane.year).label("age")
week = func.date_trunc("week", Flight.time_hour).label("week")

daily = select(Flight.date, flights, delay).group_by(Flight.date).cte("daily")
monthly = select(Flight.origin, month, flights).group_by(Flight.origin, month).subquery("monthly")
place = func.rank().over(partition_by=Flight.origin, order_by=func.count().desc()).label("place")
ranked = select(Flight.origin, Flight.dest, flights, place).group_by(Flight.origin, Flight.dest).subquery("ranked")
other = aliased(Plane)

QUESTIONS = {
    "How much is there?": select(flights, func.min(Flight.date), func.max(Flight.date), func.sum(Flight.distance)),
    "Which airlines fly most?": (
        select(Airline.name, flights).join_from(Flight, Flight.airline).group_by(Airline.name).order_by(desc(flights))
    ),
    "Which hour of the day has the worst delays?": (
        select(Flight.hour, delay).where(flown).group_by(Flight.hour).order_by(Flight.hour)
    ),
    "What share of flights is cancelled each month?": (
        select(month, (func.count().filter(~flown) / func.count()).label("share")).group_by(month).order_by(month)
    ),
    "How late do flights arrive?": select(severity, flights).group_by(severity).order_by(severity),
    "Which ten flights left latest?": (
        select(Flight).where(flown).order_by(Flight.dep_delay.desc(), Flight.id).limit(10)
    ),
    "How many destinations and planes does each airport see?": (
        select(Flight.origin, func.count(distinct(Flight.dest)), func.count(distinct(Flight.tailnum)))
        .group_by(Flight.origin)
        .order_by(Flight.origin)
    ),
    "Which routes do three airlines or more compete on?": (
        select(Flight.origin, Flight.dest, func.count(distinct(Flight.carrier)).label("airlines"))
        .group_by(Flight.origin, Flight.dest)
        .having(func.count(distinct(Flight.carrier)) >= 3)
        .order_by(desc("airlines"), Flight.origin, Flight.dest)
    ),
    "Which international airports get the most flights?": (
        select(Airport.name, flights)
        .join_from(Flight, Airport, Flight.dest == Airport.faa)
        .where(Airport.name.ilike("%intl%"))
        .group_by(Airport.name)
        .order_by(desc(flights), Airport.name)
        .limit(10)
    ),
    "Which destinations does the list of airports lack?": (
        select(Flight.dest).distinct().where(~exists().where(Airport.faa == Flight.dest)).order_by(Flight.dest)
    ),
    "Who built the planes, where that is known?": (
        select(func.coalesce(func.lower(Plane.manufacturer), "unknown").label("maker"), flights)
        .select_from(Flight)
        .outerjoin(Plane, Plane.tailnum == Flight.tailnum)
        .group_by("maker")
        .order_by(desc(flights), "maker")
    ),
    "Do older planes leave later?": (
        select(age, flights, delay)
        .join_from(Flight, Plane, Plane.tailnum == Flight.tailnum)
        .group_by(age)
        .order_by(age)
    ),
    "Does rain delay flights?": (
        select(Flight.origin, rain, delay).join(Weather, in_its_weather).group_by(Flight.origin, rain)
    ),
    "How does the delay go with wind and with visibility?": (
        select(func.corr(Flight.dep_delay, Weather.wind_speed), func.corr(Flight.dep_delay, Weather.visib)).join_from(
            Flight, Weather, in_its_weather
        )
    ),
    "Which airline is the least predictable?": (
        select(Flight.carrier, func.stddev_samp(cast(Flight.arr_delay, Double)).label("spread"))
        .group_by(Flight.carrier)
        .order_by(desc("spread").nulls_last())
    ),
    "What are the median delay and the 95th percentile?": (
        select(
            Flight.origin,
            func.percentile_cont(0.5).within_group(Flight.dep_delay).label("median"),
            func.percentile_cont(0.95).within_group(Flight.dep_delay).label("worst"),
        ).group_by(Flight.origin)
    ),
    "Where do planes fly fastest?": (
        select(Flight.dest, func.round(func.sum(Flight.distance) * 60 / func.sum(Flight.air_time), 1).label("mph"))
        .where(Flight.air_time > 0)
        .group_by(Flight.dest)
        .order_by(desc("mph"), Flight.dest)
        .limit(5)
    ),
    "How did the summer go for the big airlines, week by week?": (
        select(week, flights, func.max(Flight.dep_delay))
        .where(Flight.date.between(datetime.date(2013, 6, 1), datetime.date(2013, 8, 31)))
        .where(Flight.carrier.in_(["AA", "DL", "UA"]))
        .group_by(week)
        .order_by(week)
    ),
    "What are each airport's top three destinations?": (
        select(ranked).where(ranked.c.place <= 3).order_by(ranked.c.origin, ranked.c.place)
    ),
    "How does traffic change from month to month?": select(
        monthly,
        (
            monthly.c.flights
            - func.lag(monthly.c.flights).over(partition_by=monthly.c.origin, order_by=monthly.c.month)
        ).label("change"),
    ).order_by(monthly.c.origin, monthly.c.month),
    "What is the seven-day average of flights?": (
        select(daily.c.date, func.avg(daily.c.flights).over(order_by=daily.c.date, rows=(-6, 0))).order_by(daily.c.date)
    ),
    "Which days were three times as bad as usual?": (
        select(daily).where(daily.c.delay > 3 * select(delay).scalar_subquery()).order_by(daily.c.date)
    ),
    "Which destinations does only JFK serve?": except_(
        select(Flight.dest).where(Flight.origin == "JFK"), select(Flight.dest).where(Flight.origin != "JFK")
    ).order_by("dest"),
    "How many miles are flown, with subtotals?": (
        select(Flight.origin, Flight.carrier, func.sum(Flight.distance))
        .group_by(func.rollup(Flight.origin, Flight.carrier))
        .order_by(Flight.origin, Flight.carrier)
    ),
    "Which is each maker's largest plane?": (
        select(Plane.manufacturer, func.min(Plane.tailnum), Plane.seats)
        .where(
            Plane.seats
            == select(func.max(other.seats)).where(other.manufacturer == Plane.manufacturer).scalar_subquery()
        )
        .group_by(Plane.manufacturer, Plane.seats)
        .order_by(Plane.seats.desc(), Plane.manufacturer)
    ),
}
