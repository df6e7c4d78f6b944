"""The alerting code's empirical constants, by topic, each with what it trades.

A constant belongs here if it decides an alert, and neither an error rate nor an effect size
determines it. One that can be derived is derived where it is used, and a limit on time or memory
stays beside its code. Use them as `empirical.NAME`, so that the reader sees what they are.

Judge a change on streams other than the benchmark's, and never turn one until a trial passes.
Those marked "stored" shape the summaries of past days, whose cache key must change with them.
"""

from firetower.tables.values.microseconds import DAY, HOUR, MINUTE

# Alarm levels

MOST_EXCURSIONS = 0.25
"""A step's excursions towards an alternative so strong that its ratios are far from normal. The
normal formula peaks at 0.2. Lower alarms sooner, and more often on a few surprising rows."""
FEWEST_EXCURSIONS = 4
"""In the budget's horizon, however mild the alternative. Lower makes rare segments alarm sooner,
and on less evidence than their few rows can be trusted for."""

# Day-to-day variation. Each widens or narrows what counts as ordinary: wider is quieter on weather
# and seasons, and later on a real change.

FEWEST_PERIODS = 4
"""From which a variance between days is estimated. Fewer would give a wild one."""
WHOLE_DAY = 0.75
"""The share of the usual rows at which the reference's last day counts as whole."""
WIDEST_BAND = 6.0
"""In standard deviations between days. Student's t for a few days would hide any change."""
PAST_WORST_DAY = 1.1
"""Days have heavy tails, so the band reaches this far past the reference's own worst."""
SEASONAL_TOLERANCES = 3.0
"""A statistic whose band is this many tolerances wide gets a second test, for a lasting change."""
SEASONAL_DAYS = 1.25
"""How long a change in such a statistic must last, so that no single day is news."""
LONG_RUN_BAND = 0.5
"""The second test's tolerance, in standard deviations between days."""
PAST_WORST_SEASON = 1.5
"""It allows this multiple of the most that the reference's own days added up to."""
LEAST_EXCURSION = 4.0
"""And this many standard deviations between days besides, for seasons that the reference lacks."""
DAY_EFFECT_ERRORS = (2.0, 3.5)
"""Standard errors from which residuals' correlation within a day counts in part, and in full. Lower
lets noise hold up a busy model's alarms for days; higher takes a stormy day for concept drift."""
MOST_AUTOCORRELATION = 0.5
"""Between days' residuals. Higher takes more of a slow concept drift for a run of like days."""

# Cycles of the calendar

FEWEST_WEEKS, WHOLE_YEAR = 2, 0.9
"""The span from which a reference covers the week, and the year. Less expects the cycle sooner, and
takes more of one week's events, or of a guess at the missing months, for it."""
SEASON_WIDTH = 15 * DAY
"""The standard deviation of the dates that count as the same time of year. Narrower follows the
seasons more closely, and takes more of one year's weather for them."""
FEWEST_LIKE_ROWS = 20
"""Weekdays are told apart if so many rows still resemble one moment. Fewer compare more exactly
like with like, against a noisier figure."""
UNUSUAL_SEASON = 0.125
"""How far a season may lie from that of a reference of one year, as a share of the yearly range;
less with more years. Higher is quieter in a hard winter, and misses a larger offset."""
HOLIDAYS, CLOCK_CHANGE = 2, 2 / 24
"""In days: how long rows may look like another weekday's, or like another hour's, as daylight
saving makes them. More is quieter over Christmas, and later on a change within the cycle."""
COARSE_STAMP_SHARE = 1 / 6
"""A timestamp that this share of a day's rows has is no time of day. Higher follows the hours of
coarser logs, and takes a batch for the hour at which it ran."""

# Clearing an alarm

HYSTERESIS = 0.65
"""An alarm drains only below this part of the way from normal to its CUSUM's reference value.
Higher resolves sooner, and flaps on a change that is near the tolerance."""
SLOW_ONSET_ROWS, FASTEST_DRAIN = 500, 3.0
"""A change that was proved in fewer rows is large, so its alarm drains faster in proportion, up to
this factor. More resolves sooner, and flaps when a large change shrinks to a small one."""
RECOVERY_SHARE, RECOVERY_DAYS, RECOVERY_ROWS = 1 / 3, (2, 14), 1_000
"""An allowance for ordinary days is slow to drain, so a calm window clears an alarm too: this share
of the days that draining takes, within these days and of at least these rows. Shorter resolves
sooner, and on a lull."""
PROBATION_FACTOR = 3
"""After an edit, a finding that is not found again ends once this many times the rows that proved
it have been judged. Fewer resolve a cured fault sooner, and a lasting one by mistake more often."""
RELAPSE_ROWS, RELAPSE_DAYS, LONGEST_HOLD = 5_000, 3, 4
"""After a relapse this soon, an alarm holds until it has been calm for twice that pause, or at most
this multiple of "soon". More makes one incident of a fault that comes and goes, and ends late."""
LONGEST_WAIT_DAYS = 30
"""The most that the rows of a calm window, or of "soon", stand for on a sparse stream. Fewer end
its incidents sooner, and on fewer rows."""

# Distributions of features, and relations between them

UNMOVED_SHARE = 0.05
"""The most by which two features' cumulative shares move, beyond chance, if their relation is taken
for a slipped join. Higher pages for more of those on a drifting stream, and for real changes."""
SCORE_TAIL = 1e-3
"""Normal scores stop at this quantile. Lower sees far values sooner, and heeds a few outliers."""
OCCUPIED_BIN = 0.005
"""A bin with a smaller share varies by day as its nearest fuller one does. Higher forgives more
records in the tails, and finds a change there later."""
RELATION_BANDS, RARE_LIFT, RARE_Z = 8, 0.6, 2.0
"""Two features are cut into so many bands each. A combination is rare at this part of its rows
under independence, and so many standard errors short. Stricter finds fewer, clearer relations."""

# Changes in labels: the alternatives and segments that are tested (stored)

FEWEST_LABELS = 50
"""To fit expected outcomes on. Fewer watch more models, against a noisier expectation."""
STRONG_SHIFT_TOLERANCES, STRONG_SHIFT_MARGIN = 3.0, 0.5
"""The second shift of the log-odds. Higher finds gross changes sooner, and middling ones later."""
REPLACED_TOLERANCES = 1.5
"""The rate at which labels are replaced. Higher finds heavy label noise sooner, and light later."""
MOST_ROW_RATIO = 20.0
"""No row is more than so many times likelier under an alternative, as chances near zero are the
least well known. Higher alarms sooner, and on fewer surprising rows."""
HIGHEST_FLOOR = 0.1
"""A small reference's floor under each chance is at most this part of an even share. Higher
forgives more rare outcomes, and blurs what is expected."""
LARGE_ERROR = 0.8
"""In regression a row is wrong if its error is above this quantile of the reference's. Higher sees
a heavier tail sooner, and a general worsening later."""
SEGMENT_TAILS, SEGMENT_SHARES, FEWEST_SEGMENT_ROWS = (0.05, 0.1, 0.2, 0.35), (0.005, 0.75), 25
MOST_PAIRS, PAIR_SHARES = 160, (0.02, 0.3)
"""Which rules on one feature and on two are watched, by their share of the reference. More find a
local change sooner, and cost time and a higher level for each."""

# The loss

LOSS_CAP = 0.999
"""Squared errors are capped at this quantile of the reference's. Higher sees a heavier tail sooner,
and a general worsening later."""
RECORD_WINDOWS = (100, 250, 500)
"""The runs of rows whose worst loss is remembered. Shorter find a disaster sooner; each one more
also sets records of its own in ordinary bad weeks."""
LOSS_STEP = 1.25
"""An abrupt rise is this multiple of the loss just before and, in the shorter windows, of the
record. Lower pages for a smaller step, and for the crest of a gradual rise."""
RECORD_STEP_EVIDENCE = 6.0
"""Nats that a step needs if it is also a record, and surely above the reference. Fewer page again
on the noise of a loss that is already high."""
WORST_PRECEDENT = 1.25
"""The past year makes no loss ordinary beyond this multiple of the reference's worst. Higher
forgives more of what recurs, be it weather or a fault."""
UNTIMED_YEAR = 10_000
"""Rows without timestamps that count as a year. More remember a bad stretch for longer."""
SKILL_LEFT = 0.4
"""Below this part of their usual correlation, predictions "no longer relate" to outcomes. Higher
names that cause from fewer rows, and for a model that has only weakened."""

# Changes in labels: allowing for errors of the reference. Higher is quieter and later.

PENALTY_ALL_ROWS, PENALTY_SEGMENT = 6.0, 24.0
"""A segment with n reference rows is charged c / n for each live row, so that evidence drifts up
only if the reference erred by sqrt(2c) standard errors. Among hundreds, one is always far off."""
LEVEL_RISE = 2.5
"""A smaller error lets evidence sink more slowly, so that alarms thin out only as exp(-level * x).
The level rises this many times faster than the budget asks, which holds it down to x = 0.4."""
SEGMENT_DISCOUNT = 3.0
"""Segments spend this much less than their half of the budget, as less is known of them."""
LEFT_TO_PROVE = 5.0
"""Nats that a new version must gather itself, since retraining may have cured the change."""
RAKED_FEATURES, RAKING_Z, RAKING_PRIOR_ROWS, LARGEST_IMPORTANCE_WEIGHT = 3, 6.0, 3.0, 10.0
"""The reference is weighted to match moved inputs in so many features, each moved by so many
standard errors, with smoothed and clipped weights. A closer match rests on fewer rows."""

# Changes in labels: what a finding says, and when it ends

CLEAR_LEAD, MOST_DELAY = 5.0, 6.0
"""A first alarm waits until its segment leads those on other features by so many nats, or is so
far past its level. Higher names the right place more often, a few rows later."""
PAIR_PENALTY, CLEAR_GAIN = 2.0, 2.0
"""Nats by which a second feature, or a moved threshold, must better a rule. Higher gives simpler
rules, and less exact ones."""
HEADLINE_PREFERENCE = 1.5
"""The factor in z by which another quantity must beat the usual one. Higher gives more familiar
summaries, which may miss the point."""
RELAPSE_EVIDENCE = 0.6
"""The share of its alarm level that a review's rows must give to bring back a finding whose harm
was gone. Lower takes a bad fortnight for a relapse; higher misses a mild one."""
CONFUSION_Z, MAIN_CONFUSION = 1.5, 1 / 3
"""A summary names two classes if their confusion is so many standard errors above its expectation,
and this part of all the added errors. Lower names a pair when all classes have suffered."""
RECALIBRATION_GAIN = 0.15
"""The loss is this far above a recalibrated model's before that counts as harm. Lower warns of
a model that does no worse than it ever did."""
LONGEST_EPISODE = 42 * DAY
"""The rows that restate a finding span about this long at most. Longer ends an incident by chance
less often, and later."""
REPORT_GROWTH = 4
"""The growth of evidence at which a finding is described anew. Lower is fresher, and costs time."""
RECOVERY_LEVELS, STILL_CHANGED = 2, 0.4
"""An alarm ends when its leading test has lost this many levels, and no test has this share of one
in the rows since. An earlier end flaps more."""

# Expected outcomes in reports. Wider intervals cover the truth more often, and say less.

SCORE_PRIOR_ROWS = 100
"""Before any of a bin's rows is seen, the score says as much of it as this many labels would."""
MODEL_ALLOWANCE = 3
"""In variances of the reference's mean: its own, and two for what an additive model cannot fit."""
SHIFT_ALLOWANCE = 4
"""One feature's bins show only part of a shift: it may split bins, or involve other features."""
BIAS_CORRECTION = 0.5
"""The part of the doubly robust correction that is made. More removes bias, and adds noise."""
MOST_LOST_AREA = 0.01
"""The ROC AUC that bins of scores may hide before the estimate is withheld: about the least
half-width of its interval. Higher gives an estimate more often, and a worse one."""

# Inputs that the reference does not support. Stricter is wrong less often, and says less.

MOST_UNSUPPORTED = 0.25
"""The share of rows from which no estimate is given: its interval would be at least as wide."""
DECISIVE_USE = 0.25
"""A fault in features with this share of the output's variance counts in full, and one in fewer in
proportion. Lower lets a minor feature withhold the estimate."""
SURROGATE_PRIOR_ROWS = 10
"""The ridge of the fit that finds those shares. Higher gives more to a used feature's unused twin;
lower gives more to chance in a small reference."""
RARE_VALUE_SHARE, MOVED_PER_RARE_ROW = 0.01, 5
"""A tail with at most this share of the reference is rare, and each excess row in it stands for up
to so many that have moved. More finds a smaller offset, and doubts a true shift of inputs."""
LEAST_EFFECTIVE_SHARE, ROWS_PER_DISTANCE = 0.05, 2
"""Raking on further features stops at this effective share of the reference. The distance that is
left counts so many times, as moved rows mostly land where others were. Higher doubts more."""
NOVEL_SHARE, NOVELTY_RIDGE = 0.001, 0.05
"""A row is novel beyond all but this share of the reference (stored). The ridge on the features'
correlations forgives a little noise in one that others determine."""

# Intervals of a team's own metrics. Wider ones cover heavy tails more often, and say less.

MISSED_JUMP = 2.0
"""The large row that a sample may have missed, in multiples of those that make up its variance."""
MISSED_ROWS = 0.25
"""A sample allows for the size of which it would hold this many, by the reference. Fewer widen the
intervals of small samples; with 0.5, a rare lognormal loss (sigma 2) is covered under 93%."""
WILD_VALUES = 2
"""So many of the reference's largest values are cut down to the next. Fewer let one typing error
widen every later interval, and more hide a real tail."""

# Parity

PARITY_LEVEL = 3.5
"""Mismatches beyond the tolerance. A healthy model has none, so no error rate sets this level.
Lower finds one wrong replica sooner, and pages for a few stray rows."""
PARITY_CLEAN_ROWS = 40
"""The fewest matching rows that end an alarm. Fewer flap where traffic is routed in bursts."""
OTHER_VERSION_MISMATCHES = 0.1
"""The share of rows in which a version may differ and be named as the one deployed. Higher
forgives more rounded features, and may name a near twin."""

# Rejected rows

REJECTION_LEVEL = 10
"""Refused rows beyond the tolerance. Lower finds a small model's fault sooner, and lets a handful
of stray rows page."""
SHORTEST_QUIET, QUIET_PAUSES, LONGEST_QUIET = 10 * MINUTE, 3, 2 * DAY
"""An alarm ends after this many of the sender's pauses without a refusal, within these times: the
longest while nothing is stored, for a daily job's sake. Shorter flaps between batches."""

# Segments

SEGMENT_LOOK_ROWS = 50
"""A segment's rows between two looks at it. Fewer alarm a little sooner, at more work; under 20, an
incident could name a value that is not public."""
SEGMENT_RUN_Z = 1.25
"""Standard errors from its level at which a segment's run goes on. Lower sees a mild change sooner,
and dilutes a large one with the rows before it."""
SEGMENT_BORROWED_ROWS = 3.0
"""What the whole reference is worth at most, for each of a segment's own rows. More finds a change
in a small segment sooner, and takes one that always differed for changed."""
SEGMENT_LEARNING_ROWS = 5_000
"""Live rows refine a segment's level until it rests on so many. More find a smaller change in the
end, and learn more of a slow one as normal."""
SEGMENT_DRIFT_TOLERANCES = 2.0
"""The tolerance of a segment's inputs and predictions, in those of the whole model. Lower reports
more of the changes in who belongs to a segment."""
SEGMENT_GROSS_SHIFT = 0.5
"""In standard deviations. Other segments that have moved so far teach nothing about the normal, and
an alarm clears at no more than half of it. Higher learns more in a season, and clears sooner."""
SEGMENT_SURPRISE = 2.5
"""The most log loss that one row counts for. More sees mishandled labels sooner where the model is
sure, and trusts its smallest probabilities."""
SEGMENT_FIRST_TRUST = 0.5
"""What a segment's reference rows are worth until live ones have agreed with them, since its rows
may come from a few repeated customers. Higher sees a fault there from the start sooner."""
SEGMENT_DAY_FACTOR = 2.0
"""On the variance between a segment's days, for runs of like days and for storms. Lower is sooner
under heavy traffic, and takes a bad week for a change."""
SEGMENT_RUN_DAYS, SEGMENT_LAPSE_LOOKS = 28, 20
"""A run that proves nothing ends after these days. An alarm lapses once its segment has had no look
for as long, and for this many of its usual pauses. Shorter gives up on a slow segment."""

# Fairness

FAIRNESS_WINDOWS = tuple(500 * 3**power for power in range(13))
"""In rows. A shorter first, or a smaller factor, finds a gap sooner and divides the budget among
more looks. Saved states hold these windows, so a change must raise the detectors' revision."""
REFERENCE_GAP_Z = 3.0
"""Standard errors by which the reference may understate each rate of a gap. More is quieter about
a gap that was always there, and blinder for groups of which the reference has few rows."""
GAP_WIDENING = 1 / 4
"""In tolerances: the least by which a gap of the reference must grow, however exactly it is known.
Less pages for a trifle on top of a disparity that registration has already named."""
GAP_HYSTERESIS = 1 / 8
"""In tolerances: how far inside its limit a gap must be to clear. Less clears sooner, and flaps."""
ERROR_SPAN = 4.0
"""In the reference's RMSE: the range to which regression errors are capped, and so the unit of the
tolerance. Wider sees more of a few huge errors, and needs more rows for every gap."""

# A feature's impact. A feature that the model barely uses stays `info`: a higher bar for "used"
# makes fewer warnings, and passes over more changes that do move predictions.

USED_VARIANCE, USED_OF_EQUAL_SHARE = 0.015, 0.15
"""Its share of the predictions' variance; or, among many features, this part of an equal share."""
NOISE_VARIANCE, NOISE_COVARIANCE, NOISE_LABELS = 0.08, 0.25, 1_000
"""Below this share of the variance, a feature is noise that trees have split on if its share of the
covariance with the label is under this part of that. It takes this many labels to tell."""
USED_OF_AVERAGE_SIZE = 0.5
"""Contributions of this part of the average feature's size count, whatever their variance."""
HARMFUL_SHIFT = 0.1
"""Of the mean prediction, in standard deviations of the reference's predictions: it warns even for
an unused feature. Lower warns of less."""
FAITHFUL_STAND_IN = 0.9
"""The share of the outputs' variance that a surrogate must reproduce, to say which features a
model without trees barely uses. Lower overlooks more that matter only in combination."""
SURROGATE_NEEDS_DATE = 0.01
"""The fidelity that features which move with time must add to a surrogate of logged scores. Lower
credits more dates that the model never reads."""
IMPACT_REFERENCE_ROWS, IMPACT_ROWS = 5_000, 500
"""Rows explained, of the reference and of a finding. More steady a severity, and take longer."""

# Features that must move. Each trades silence about a feature against an incident that must come.

PATTERN_ROWS, PATTERN_SHARE = 100, 0.8
"""The fewest values that show a pattern, and the share of them that must follow it."""
COLLECTION_DAYS, STANDSTILL_DAYS, STANDSTILL_SHARE = 730.5, 365.25 / 11, 0.5
"""Dates that span no more than the first may be those at which the rows were collected. To show
that they stand still, timestamps must span the second, and this share of the dates' span."""
DATE_TREND = 0.25
"""The least rank correlation with time of a date that advances."""
EPOCH_SPREAD = 1.3
"""The greatest number over the least, in a column that is taken for epoch times."""
CLOCK_STEPS = 6
"""Fewer values in order of rows are more likely classes or ratings that the table is sorted by."""
CLOCK_END, CLOCK_END_PACE = 0.05, 2.0
"""In this last share of the rows, a clock runs at most this many times as fast as on average."""

# Scores and decisions

SCORE_DECIMALS = 3
"""To which probabilities are rounded before they are compared. More take a log's own rounding for
drift, and fewer hide a change among scores that are crowded near 0."""
SCORE_BUDGET_WEIGHT, DECISION_BUDGET_WEIGHT = 3, 7
"""How `prediction_drift` divides its budget. Either finds a change a little sooner with more."""

# Silence

SILENCE_WARM_UP, SILENCE_WARM_UP_ARRIVALS = HOUR, 5
"""The traffic from which usual pauses are learnt. With less, the end of a backfill is a silence."""
SILENCE_FEW_ARRIVALS = 10
"""The longest of a few pauses says little of the next, so with this many arrivals the allowed
pause is doubled. Higher is quieter on a young stream, and later."""
SHORTEST_SILENCE = 15 * MINUTE
"""Shorter finds a busy model's outage sooner, and takes a deployment's restart for one."""
FIRST_NIGHT, SHORTEST_NIGHT, LONG_WEEKEND = 12 * HOUR, 4 * HOUR, 4 * DAY
"""A stream may rest for a night in its first day and, if it has rested for one, for a weekend in
its first week. Longer rests spare an office's traffic a false alarm, and delay a true one."""
RECENT_PAUSES = 35 * DAY
"""How long a pause counts as usual. Longer knows monthly gaps, and an outage blinds it longer."""
SPARSE_GAP = 5 * MINUTE
"""From this mean gap a stream may pause as the reference did, or as it has twice in a year. Shorter
is quieter on busier streams, and tells their outages later."""
RARE_GAP_TOLERANCE = 0.375
"""The part of the tolerance that such a gap gets, being an extreme already, with the same trade."""
OUTAGE_GAPS = 200
"""A gap in the reference of more median gaps is an outage. More lets one hide those to come."""
SAMPLED_REFERENCE = 3
"""A reference whose mean gap is more times the stream's is a sample, and says nothing of gaps."""

# Event time

BACKFILL_AGE = 7 * DAY
"""Rows from this long before the time already judged are a backfill. Less would lose a part of
each weekly batch that comes in no order; more lets older rows open and resolve incidents."""
CLOCK_RUN_ROWS = 25
"""So many rows in a row must reach a time before it counts as judged. More withstand a longer burst
from a wrong clock, and lag further behind a sparse stream."""
FIRST_LOAD_ROWS = 200
"""Fewer rows may be a trial of the logging, with the history still to come."""
FIRST_LOAD_AGE, FIRST_LOAD_DISORDER = 300 * DAY, 0.1
"""A load that has run in order, but for this share of its rows, ends when rows go this far back.
More lets its files come further out of order, and misses last year's backfill in a past stream."""
FIRST_LOAD_LEAP = 45 * DAY
"""A load that skips this much time is out of order too. Less takes monthly batches for such."""
SET_BACK_WAIT = HOUR
"""Old times that keep pace with the service's clock for this long are live. Less resumes detection
sooner after a clock is set back, and is more easily met by a slow backfill."""
LONGEST_BATCH = DAY + 2 * HOUR
"""By the service's clock. It lets the longest day's rows share a date, and ends a stuck clock's."""

# Steps and traffic

STEP_ROWS = 50
"""The usual rows between two looks at the evidence. Fewer alarm a little sooner, at more work."""
LONGEST_STEP = 3 * DAY
"""A sparse stream's step ends after this time, however few its rows, with the same trade."""
STEP_SPAN, FEWEST_STEPS = MINUTE, 200
"""Under heavy traffic a step grows towards this span, while the rows so far would fill this many.
Longer steps dilute one caller's burst, and judge a new version later."""
TRAFFIC_WINDOW, SHORTEST_TRAFFIC_SPAN = 3 * DAY, HOUR
"""Rows a day are averaged over the window, and over no less than the span. Longer is steadier, and
follows a change of traffic later."""
WEIGHT_DECAY = 0.99
"""By step, of the moments that scale sampling weights. Higher is steadier, and follows a change of
sampling later."""

# Label maturity

UPLOAD_TIMEOUT = 10 * MINUTE
"""How long the rest of a batch, or of a delivery of labels, may take to follow. Shorter judges a
last batch sooner, and may judge the first part of a sorted one alone."""
LABEL_TIMEOUT = 30 * DAY
"""Without `label_delay`, the longest that a step waits once a later row has its label. Shorter
gives up on slow labels, and starts sooner where one outcome is never labelled."""
LATENESS_QUANTILE, LATENESS_MARGIN = 0.95, 1.5
"""A step waits for this multiple of that quantile of the labels' lateness. More judges more of the
labels, later. The margin exceeds 1, so that the wait grows while labels are still coming."""
LATENESS_DECAY = 0.25
"""Days of learnt lateness that are forgotten in a day. More recovers sooner from one late delivery,
and may forget a rare class that is slow."""
RECHECKED_ROWS = 2_000
"""Judged rows that are read again for labels that came too late. More notice a rarer slow class."""
FIRST_LABELS = 200
"""No step is judged without some of its labels before this many have come. Fewer start sooner, and
may take the quickest labels for all."""
FEW_MISSING_LABELS = 0.1
"""Rows that lack this share of labels more than usual wait for the end of the delivery. Less waits
more often, and judges fewer uploads by their first part."""
RUN_ROWS = 50
"""The longest run of rows without labels that is put down to chance. Longer waits less for the end
of a sparsely labelled batch, and sees selection by outcome later."""
SELECTION_WINDOWS = (30.0, 100.0, 300.0, 1_000.0, 3_000.0, 10_000.0)
"""In labels. A short one sees strong selection by outcome soon, and a long one sees weak. Closer
together, one of them is nearer to the rows that an alarm would rest on."""
SELECTION_Z = 4.0
"""Standard errors at which scores alone show selection by outcome. Lower guards better, and judges
cautiously more often."""
SUSPICION_FIT, CALM_FIT = 11.0, 7.0
"""The chi-squares at which a surprise in the labels needs an explanation, and no longer does. Lower
hold steps back more often; higher let concept drift open before selection is considered."""
ALARMING_FIT = 18.0
"""The chi-square below which a suspicion that fades is forgotten. Higher keeps more evidence of a
small change, and lets a brief loss of one class's labels pass for one."""
LEAST_SURPRISE = 0.7
"""The share of concept drift's tolerance below which a surprise needs no explanation."""
CHANGE_MARGIN = 1.4
"""How much better than selection a change must fit, in roots of its chi-square. More takes
selection for a change less often, and finds later a change that resembles it."""
SAMPLING_CHANGE = 6.0
"""The chi-square that it costs to suppose a new sampling rate. More guards better against
selection, and finds later a change that comes with a new rate."""
LEARNING_LABELS = 3_000
"""The unbiased labels over which their usual share of rows is averaged. Fewer follow a new sampling
rate sooner, and measure a departure from it less well."""
STALLED_ROWS = FIRST_LABELS
"""Unjudged predictions or labels from which a wait is timed. Fewer call sparse streams stalled."""
SLOW_LABELS = 10 * DAY
"""How long labels may take before anything has shown it: a week and a weekend. Shorter reports a
stall sooner, and takes an outcome that is a week late for one."""
RECENT_LABEL_ROWS = 1_000
"""The rows without labels, or since missing ones, that decide whether label detectors are
`waiting`. Fewer report a dry spell sooner, and flap where labels are sparse."""

# Grouping findings into incidents

ONSET_SLACK_DELAYS, ONSET_SLACK_ROWS = 3, 200
"""A change may have begun this many detection delays, and rows, before it seems to. More makes one
incident of one cause, and may hide a second cause in it."""
SEVERE_FAULT_DECISIONS = 0.05
"""A broken input pages once it changes this share of decisions. Lower wakes people for less."""
SEVERE_FAULT_OUTPUTS = SEVERE_FAULT_DECISIONS / 0.4
"""Or once it moves outputs by this many standard deviations, which takes that share of normal
outputs across their median, where the density is 0.4."""
SEVERE_FAULT_SCORES = 0.5
"""In place of that, where decisions are measured too. Then scores page only once they have
lost much of their order, as when positives are too rare to show it."""
SEVERE_DRIFT_DECISIONS, SEVERE_DRIFT_OUTPUTS = 0.25, 1.0
"""What pages for outputs that move with no fault in sight, which the world may have caused."""
HARMLESS_LOSS, SEVERE_LOSS, SEVERE_OVERALL_LOSS = 0.05, 0.25, 0.02
"""Relative rises of the loss. Up to the first there is no harm. The second pages, if it comes to
the third over all rows. Lower wakes people for less."""
RULE_WINDOW_ROWS = 200
"""Of a rule that sets none. Longer spans are tried too, so a shorter one only finds a gross breach
sooner, and costs more looks."""
RULE_LASTING_WINDOWS = 2
"""A breach ends once the figure is on the safe side over this multiple of the span that showed it.
Lower resolves sooner, and flaps on a figure that is barely past its limit."""
CLEAR_CHANGE = 2.0
"""The factor by which harm must grow to be announced again, and fall below a limit to lower a
severity. Lower follows the harm more closely, and sends more messages."""
REVIEW_ROWS, REVIEW_UNTIMED_ROWS, REVIEW_LOG_SHARE = 500, 1_000, 0.02
"""An open incident is measured again on at least this many new rows; without times, on the second
number or that share of the log. Fewer keep it fresher, and let chance change its severity."""
SHORTEST_REVIEW, LONGEST_REVIEW = DAY, 14 * DAY
"""With times, those rows span as long as it has been open, within these limits. Shorter lets one
odd day decide."""
OVERTAKING_HARM = 1.5
"""How much more harm it takes to lead an incident. A subject is a Prometheus label, so a new leader
fires a new alert. Lower names the worst sooner, and pages again."""

# Bins. Stored summaries and detector state go by these, so a change needs a migration.

DETECTOR_QUANTILES = (0, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 0.99, 1)
"""Where detectors cut numbers. More see a narrower change, and divide the false-alarm budget."""
DOMINANT_SHARE = 0.6
"""Where one value has this share, the rest are cut and tested by themselves. Lower adds tests."""
DETECTOR_REST_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
"""Where that rest is cut, with the same trade as `DETECTOR_QUANTILES`."""
DETECTOR_EDGE_SLACK = (1e-5, 0.1)
"""The least and most standard deviations between an edge and the reference's nearest value.
More ignores coarser rounding, and a real move of that size."""
OWN_BIN_SHARE = 0.05
"""A number with this share has a detector's bin to itself. Lower adds bins, and so tests."""
DETECTOR_CATEGORIES, OWN_BIN_ROWS = 30, 10
"""How many categories a detector follows singly and, if there are more, how many rows each needs.
More categories or fewer rows see a change in a rarer one, and divide the false-alarm budget."""
DISCRETE_SHARE = 0.99
"""Where common values make up this share, a number near one is taken for it, rounded. Lower
ignores more rounding, and more real values."""
RULE_QUANTILES = (0.005, 0.02, *(step / 20 for step in range(1, 20)), 0.98, 0.995)
"""Where rules may cut numbers. More locate a change more exactly, with fewer labels to a bin."""
RULE_DISTINCT_VALUES = 32
"""Rules may cut between all of up to this many values, with the same trade."""
SAME_SEGMENT_OVERLAP = 0.8
"""The Jaccard index from which a segment continues another after an erasure. Higher loses one whose
threshold has moved by a bin, and lower takes its neighbour."""

# Telling a broken column from a changed one

STUCK_SHARE = 0.9
"""A column that newly has one value in this share of rows is stuck. Lower takes more real changes
for faults, which are more severe."""
UNIT_CHANGE_FACTOR = 8
"""Numbers whose size and spread both move by this factor have changed their unit, with the same
trade."""
DEAD_ROWS = 100
"""The fewest rows on end that show a dead feature. Fewer page sooner, and for a caller's burst."""
DEAD_AFTER_MOVES = 5
"""A value is stuck only once the live rows have changed it in so many steps, since a shuffled
reference hides how long a weekday lasts. More leave a young stream to the CUSUMs for longer."""
SCALE_SMOOTHING = 0.1
"""A step's weight in the present scale of a feature. Higher follows the seasons more closely, and
takes more of a change of unit for the new normal."""
SECOND_LOOK_ROWS = 400
"""A fault that was found on half as many rows or fewer is measured again on these, since so few
may understate its harm. More are surer, and page later."""
RECENT_ROWS = 1_000
"""Those before a change that show the level of the stream. More are steadier, and older."""

# Text and vectors

SHIFT_MEMORY_ROWS = 250
"""The recent rows that choose the direction in which a vector's shift is looked for. More find
smaller shifts, and find any later."""
SHIFT_CLIP = 6.0
"""The most standard deviations that one row adds to a shift. Lower resists bursts of one vector,
and finds a small, far cluster later."""
PAST_WORST_SHIFT = 2.0
"""Times the largest squared shift within a reference that has times. Lower finds smaller shifts,
and takes more days for one that are only a little less ordinary."""
UNUSUAL_VECTORS = 0.025
"""The share of the reference's vectors that count as far out. Lower suits a small cluster that is
very far, and needs a larger reference."""
JUNK_LETTERS = 0.3
JUNK_UNSEEN_WORDS = 0.8
"""A text is junk with a smaller share of letters, or this share of unseen words. Nearer the middle,
more junk is named so, and also more tables of numbers and terse texts on a new topic."""
REPEATED_SHARE = 0.03
"""For wording only: one value that has gained this share of the rows is named as the change."""

# Remedies

COMPLETE_LABELS = 0.98
"""Rows within `label_delay` count if they have this share of the labels that older rows have. Lower
uses fresher rows, and more of the bias of the outcomes that are reported first."""
CHANGE_POINT_EVIDENCE = 18.0
"""The sum of three squared z at the best of many places. Lower finds milder changes, and often
sets aside rows from before a change that was none."""
RECENT_SHARE = 0.25
"""The recent window, of the rows since the change. Shorter follows a moving target more closely,
with fewer rows."""
STAND_IN_RATE = 0.8
"""The share of each tree that the stand-in takes. Lower is steadier, and needs more trees."""
STAND_IN_PENALTY = 20.0
"""The squared z that a split of the stand-in must reach, twice the logarithm of the splits tried.
Lower finds smaller changes, and fits more noise."""
STAND_IN_CATEGORY_ROWS = 20.0
"""A category's mean error shrinks as if so many more of its rows had none. Fewer trust rare
categories sooner."""
FAULTY_MISSING_SHARE = 0.1
"""A feature that is missing in this share more of the rows is faulty. Lower measures milder faults,
and takes more changes in the mix of rows for one."""
FORGONE_SHARE = 0.5
"""Of a retraining's cost: the loss forgone at which one is advised. At 1 the worst case is least,
as in the ski rental problem; lower suits a change that lasts, since it is seen late."""
RETRAIN_SURENESS = 0.5
"""With a `retrain_cost`, the gain must exceed this share of its interval's half-width: about one
standard error. Higher retrains less often for nothing, and later when it pays."""
