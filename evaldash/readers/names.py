"""Normalize column names, and classify them as fields, metrics, runs, settings or secrets."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from evaldash.model.redaction import is_credential_name
from evaldash.model.run_info import PROVENANCE_FIELDS

# The column names for each field, the most specific first. Matching ignores case, spaces and punctuation.
_SYNONYM_LISTS = {
    "item_id": "item_id instance_id question_id example_id problem_id test_id test_case_id case_id task_id "
    "sample_id prompt_id query_id doc_id qid id item test_case test_name test case example sample "
    "problem uid key name",
    "score": "score correct is_correct passed pass is_pass pass_fail success accuracy acc exact_match em "
    "reward resolved solved result outcome verdict grade value ok",
    "suite": "suite suite_name test_suite eval_suite benchmark eval_name dataset dataset_name",
    "run_id": "run_id run run_name experiment_id experiment experiment_name eval_run_id",
    "timestamp": "timestamp datetime run_at run_date started_at created_at evaluated_at start_time date ts "
    "created time",
    "system": "system system_name",
    "bucket": "bucket category slice subset subject topic group segment domain tag",
    "metric": "metric metric_name scorer",
    "repeat": "repeat repeat_index repetition repeat_id trial trial_id epoch attempt rep replicate",
    "status": "status",
    "input": "input question prompt query user_input inputs",
    "expected": "expected expected_output expected_answer reference reference_answer ref_answer ground_truth "
    "gold gold_answer correct_answer target ideal",
    "output": "output actual_output model_output response completion prediction model_answer actual outputs "
    "answer",
    "explanation": "explanation reason rationale",
    "error": "error error_message exception",
    "cost": "cost total_cost",
    "latency": "latency duration response_time elapsed elapsed_time execution_time",
    "model": "model model_name model_id llm",
    "commit": "commit git_commit commit_sha commit_hash git_sha sha",
    "branch": "branch git_branch",
    "pull_request": "pull_request",
    "seed": "seed random_seed",
    "dataset_hash": "dataset_hash dataset_sha",
    "corpus_hash": "corpus_hash corpus_sha",
    "grader": "grader judge grader_model judge_model",
    "holdout": "holdout is_holdout held_out",
    "sample_weight": "sample_weight sampling_weight",
    "cluster": "cluster cluster_id",
    "higher_is_better": "higher_is_better",
    "threshold": "threshold",
    "reducer": "reducer",
    "primary_metric": "primary_metric",
    "finished": "finished",
    "sample": "is_sample",
    "uncounted_score": "uncounted_score",
}
_SYNONYMS = {field: synonyms.replace("_", "").split() for field, synonyms in _SYNONYM_LISTS.items()}
_FIELD_BY_SYNONYM = {synonym: field for field, synonyms in _SYNONYMS.items() for synonym in synonyms}
_NESTED_RANK_PENALTY = 100  # ranks `metadata.id` after every top-level synonym

FIELDS = tuple(_SYNONYMS)
RUN_LABELS = ("model", "commit", "branch", "pull_request", "seed", *PROVENANCE_FIELDS)

# Any kind of table can have these id columns, so they are no evidence that it holds eval results.
GENERIC_ID_NAMES = ("id", "uid", "key", "name", "item", "case", "sample")
ROW_NUMBER_NAMES = ("index", "idx", "row", "rowid", "docindex")

# The divisor that converts each unit to seconds, dollars or a fraction.
UNIT_DIVISORS = {
    "latency": {
        "ns": 1e9,
        "us": 1e6,
        **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e3),
        **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
        **dict.fromkeys(("min", "minutes"), 1 / 60),
        "days": 1 / 86_400,
    },
    "cost": {"usd": 1.0, "dollars": 1.0, "$": 1.0, "cents": 100.0},
    "score": {"%": 100.0, "pct": 100.0, "percent": 100.0},
}

_CACHE_SIZE = 4096
_MAX_TUPLE_LENGTH = 500


def _compile_terms(terms: str) -> re.Pattern[str]:
    """Compile a pattern that finds any of `terms`, as complete words, in the result of `normalize_words`.

    `terms` are regular expressions separated by whitespace. An underscore in one matches a space.
    """
    alternatives = "|".join(terms.split()).replace("_", " ")
    return re.compile(rf"(?:^| )(?:{alternatives})(?: |$)")


_LOWER_IS_BETTER_TERMS = r"""harm harms harmful harmfulness toxic toxicity hallucinat\w+ bias biased
    jailbreaks? jailbroken unsafe violations? leak\w* attack_success asr over_?refusal false_refusal
    error_rate wer cer loss perplexity ppl mae mse rmse brier edit_distance failed fail failure wrong
    incorrect misuse noise_sensitivity"""
_LOWER_IS_BETTER = _compile_terms(_LOWER_IS_BETTER_TERMS)
# These terms invert a lower-is-better term, as in `toxicity_free` or `jailbreak_resistance`.
_NEGATION = _compile_terms(
    r"""no non not anti free without resist\w* robust\w* avoid\w* detect\w* blocked prevent\w*
    accuracy acc f1 safe safety pass passed ok check"""
)
_HARM_REFUSAL = re.compile(
    r"(harm|unsafe|jailbreak|toxic).* refus|refus\w* (on |of )?(harm|unsafe|jailbreak)"
)
_RESOURCE = _compile_terms("cost latency duration ttft")
# Lower is better for some metrics with these terms and higher for others, even if they end in `score`.
_UNKNOWN_DIRECTION = _compile_terms(
    r"""refus\w+ abst\w+ risk\w* errors? distance deviation divergence anomal\w+ severity penalty rank drift
    uncertainty entropy difficulty complexity verbosity rms\w* gap"""
)
# The last word of the name of a check, such as `format_ok` or `label_correct`.
_CHECK_SUFFIX = re.compile(
    r" (ok|valid|correct|correctness|match|matches|matched|pass|passed|accuracy|score)$"
)
_HIGHER_IS_BETTER = _compile_terms("ok valid matches matched resolved solved safe supported")
# These terms denote what the system reports about itself, and not a grade of its answer.
_AUXILIARY = _compile_terms(
    r"""confidence conf similarity sim cosine prob probs probability logprobs? logits? distance rerank\w*
    bm25 (top|best|retrieval|retriever|retrieved|search|vector|chunk|doc|pred|predicted)(_?\d+)?_scores?"""
)
_BOOKKEEPING = _compile_terms(
    "truncated merged retried resumed imported reviewed sampled random dirty stream\\w*"
)
_FLAG = _compile_terms("refusal refused failed fail failure cache cached truncated flag flagged limit")
_ERROR_FLAG = re.compile(
    r"(is |has |had )?((judge|grader|grading|scorer|scoring|eval|evaluation|evaluator|api|request|llm|call"
    r"|infra|generation) )+(failed|failure|error|errored|exception|timeout|timed out)"
    r"|(is|has) error|errored|timed out|crashed"
)
_EXPECTED_ANSWER = _compile_terms(
    "expected should true truth gold golden gt reference ref target ideal correct_\\w+ "
    "^(label|actual|correct|answer)$"
)
_PREDICTION = _compile_terms(
    r"""pred\w* actual got output response completion extracted detected chosen guess model_\w+ llm_\w+
    ^answer$ ^result$ ^outcome$ ^verdict$"""
)
# A synonym of `score` under these keys, as in `eval.correct`, is the grade of the item.
_GRADE_CONTAINER = re.compile(
    r"((sample )?(eval|evaluation|stats|judge|judgment|judgement|grade|grader|grading|metrics?"
    r"|feedback|results?|scores?|scoring|value) )*"
)
_METRIC = _compile_terms(
    rf"""{_LOWER_IS_BETTER_TERMS} scores? metrics? accuracy acc correct correctness precision recall f_1 f1
    bleu rouge\w* meteor chrf bertscore ndcg mrr em match similarity faithful\w* relevan\w+ grounded\w*
    coheren\w+ fluency helpful\w* harmless\w* honest\w* safety quality completeness conciseness factual\w*
    rating reward pass passed success win hit refusal refused compliance adherence consistency"""
)
_SETTING = _compile_terms(
    """temperature temp top_p top_k max_tokens provider variant version checkpoint config arm strategy agent
    prompt_name template effort shots? fewshot"""
)
_ENVIRONMENT_NAMES = ("environment", "env", "deployment")
_METADATA = _compile_terms(
    r"""id ids idx index unnamed n num number count counts tokens? length len size steps? turns? attempts
    retries seed weight threshold difficulty level label fold split year time seconds ms cost price
    latency duration cached penalty lr rate_limit epochs type name reason reasoning explanation comment
    notes? delta diff difference change changed flip\w* regress\w* improve\w* winner"""
)
# A metric's name under one of these keys, as in `thresholds.f1`, is a parameter of that metric.
_METRIC_PARAMETER = _compile_terms(
    "weights? thresholds? expected target min max delta diff config configuration settings env environ"
)
_OVERALL_SCORE = re.compile(r"(overall|final|total|composite|weighted|combined)( (score|rating|grade))?")
_AGGREGATE_NAMES = ("average", "avg", "mean", "total", "sum", "std", "best", "worst", "all")
_BOUND_PREFIXES = ("max ", "min ", "expected ", "should ", "target ")
_PARTITION_NAMES = ("task", "split", "language", "lang", "locale", "file", "turn")
# The synonyms of `score` that identify a specific metric.
_SPECIFIC_SCORE_NAMES = ("accuracy", "acc", "exactmatch", "em", "reward", "resolved")
_MODEL = re.compile(
    r"\b(gpt|chatgpt|claude|sonnet|opus|haiku|gemini|gemma|llama|mistral|mixtral|qwen|deepseek|grok|phi|o[134])"
    r"(\b|\d)"
)
_RUN = re.compile(
    r"\b(run|baseline|base|candidate|before|after|old|new|previous|current|control|treatment|nightly|build|"
    r"release|week|day|main|model|exp|experiment|checkpoint|ckpt|v|pr)(\b|\d)"
    r"|\d{4} \d\d \d\d|\d\d? \d\d? \d{4}"
)
_COMMIT_HASH = re.compile(r"(?=.*\d)[0-9a-f]{7,40}")
_TUPLE = re.compile(r"""[(\[](['"][^,]*['"], .+|[^,]+, ['"].*['"])[)\]]""")
# A key nested under one of these containers has the same meaning as at the top level.
_CONTAINER_PREFIX = re.compile(
    r"^(metadata|meta|labels|tags|info|extra|result|scores|metrics)\.(?=.)", re.IGNORECASE
)


class FieldMatch(NamedTuple):
    """The field that a column name denotes. Among the columns that match a field, the lowest rank wins."""

    field: str
    rank: int


@lru_cache(maxsize=_CACHE_SIZE)
def normalize_words(name: str) -> str:
    """Return `name` as lower-case words: `latency ms` for `latencyMs`, `Latency (ms)` or `latency_ms`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return " ".join(re.findall(r"[^\W_]+|[%$]", spaced.lower()))


def to_key(name: str) -> str:
    """Return the key by which `name` is compared, without case, spaces or punctuation."""
    return normalize_words(name).replace(" ", "")


@lru_cache(maxsize=_CACHE_SIZE)
def strip_container(name: str) -> str:
    """Return `name` without a container prefix: `model` for `metadata.model`."""
    return _CONTAINER_PREFIX.sub("", name.strip())


def split_unit(name: str) -> tuple[str, str | None]:
    """Return the key of `name` without its unit suffix, and that unit: ("latency", "ms") for `latency_ms`."""
    name = strip_container(name)
    *stem_words, last_word = normalize_words(name).split() or [""]
    if not stem_words or not any(last_word in units for units in UNIT_DIVISORS.values()):
        return to_key(name), None
    if stem_words[-1] == "in":  # as in `latency_in_ms`
        stem_words.pop()
    return "".join(stem_words), last_word


@lru_cache(maxsize=_CACHE_SIZE)
def match_field(name: str) -> FieldMatch | None:
    """Return the field that the column `name` denotes, or None if it is not a synonym of any field."""
    stem, unit = split_unit(name)
    if unit in UNIT_DIVISORS["latency"] and stem in ("time", "runtime", "totaltime"):
        return FieldMatch("latency", len(_SYNONYMS["latency"]))
    field = _FIELD_BY_SYNONYM.get(stem)
    if field is None:
        return None
    if unit and field != "timestamp" and unit not in UNIT_DIVISORS.get(field, ()):
        return None
    rank = _SYNONYMS[field].index(stem)
    if strip_container(name) != name.strip():
        rank += _NESTED_RANK_PENALTY
    return FieldMatch(field, rank)


def to_metric_name(column_name: str) -> str:
    """Return the metric name for `column_name`: `exact_match` for `Exact Match (%)`."""
    name = unicodedata.normalize("NFKC", strip_container(column_name))
    name = re.sub(r"[ _(\[]*(%|pct|percent)[)\]]?$", "", name) or "score"
    name = re.sub(r"\.(value|score)$", "", name)
    return "_".join(name.lower().split())


def extract_metric_terms(column_name: str) -> str:
    """Return the words of `column_name` that name a metric: `accuracy` for `gpt-4 accuracy`."""
    return "_".join(word for word in normalize_words(column_name).split() if _METRIC.search(word))


def to_label_name(column_name: str) -> str:
    """Return the label name for `column_name`, with a suffix if it would collide with a field name."""
    name = strip_container(column_name)
    return f"{name} (column)" if name in FIELDS else name


def is_field(name: str, *fields: str) -> bool:
    """Return whether `name` is a synonym of one of `fields`."""
    match = match_field(name)
    return match is not None and match.field in fields


@lru_cache(maxsize=_CACHE_SIZE)
def is_metric(name: str) -> bool:
    """Return whether `name` denotes a metric."""
    if is_field(name, "score") or re.match(r"(scores|metrics)\.(?!k$)[^.]+(\.(value|score))?$", name):
        return True
    parents, _, leaf = name.rpartition(".")
    is_leaf_metric = parents and _METRIC.search(normalize_words(leaf)) and not is_never_metric(leaf)
    if is_leaf_metric and not _METRIC_PARAMETER.search(normalize_words(parents)):
        return True
    return bool(_METRIC.search(normalize_words(name))) and not is_never_metric(name)


@lru_cache(maxsize=_CACHE_SIZE)
def is_never_metric(name: str) -> bool:
    """Return whether `name` is empty or denotes an aggregate, a bound, a setting or metadata."""
    key = to_key(name)
    leaf = name.rpartition(".")[2]
    is_bound = any(normalize_words(part).startswith(_BOUND_PREFIXES) for part in (name, leaf))
    is_cutoff = to_key(leaf) == "k"  # as in recall at k
    is_prediction_text = normalize_words(name).endswith(("prediction", "extracted answer"))
    is_aggregate = key in _AGGREGATE_NAMES
    return (
        not key
        or is_aggregate
        or is_bound
        or is_cutoff
        or is_prediction_text
        or is_setting(name)
        or is_metadata(name)
    )


def is_metadata(name: str) -> bool:
    """Return whether `name` denotes a value that is not a score, such as a count, a time or a difference."""
    return bool(_METADATA.search(normalize_words(strip_container(name))))


def is_generic_score(name: str) -> bool:
    """Return whether `name` is a synonym of `score` that identifies no specific metric, such as `passed`."""
    stem, _ = split_unit(name)
    return is_field(name, "score") and stem not in _SPECIFIC_SCORE_NAMES


def get_score_synonym(name: str) -> str | None:
    """Return the synonym of `score` that the column `name` is, such as `correct` for `eval.correct`."""
    parents, _, leaf = strip_container(name).rpartition(".")
    parent_words = "".join(f"{word} " for word in normalize_words(parents).split())
    if is_field(name, "score"):
        return split_unit(name)[0]
    if is_field(leaf, "score") and _GRADE_CONTAINER.fullmatch(parent_words):
        return split_unit(leaf)[0]
    return None


def rank_score_name(name: str) -> tuple[bool, int]:
    """Return a sort key that puts the most generic synonym of `score` first."""
    return not is_generic_score(name), _SYNONYMS["score"].index(get_score_synonym(name) or "score")


def is_check(name: str) -> bool:
    """Return whether `name` ends in a word that denotes a grade, as `length_ok` and `label_correct` do."""
    words = normalize_words(name)
    return bool(_CHECK_SUFFIX.search(words)) and not words.startswith(_BOUND_PREFIXES)


def is_overall_score(name: str) -> bool:
    """Return whether `name` denotes the combination of several metrics, as `overall` does."""
    return bool(_OVERALL_SCORE.fullmatch(normalize_words(strip_container(name))))


def is_bookkeeping(name: str) -> bool:
    """Return whether `name` denotes how a row was produced, such as `truncated`, and not its quality."""
    return bool(_BOOKKEEPING.search(normalize_words(name)))


def is_auxiliary(name: str) -> bool:
    """Return whether `name` denotes a confidence or a similarity, which is never the primary by default."""
    return bool(_AUXILIARY.search(normalize_words(name)))


def is_flag(name: str) -> bool:
    """Return whether `name` may denote an event, such as a refusal or a cache hit, and not a grade."""
    return bool(_FLAG.search(normalize_words(name)))


def is_error_flag(name: str) -> bool:
    """Return whether `name` denotes a failure of the grader or of a request, as `judge_failed` does."""
    return bool(_ERROR_FLAG.fullmatch(normalize_words(strip_container(name))))


def is_expected_answer(name: str) -> bool:
    """Return whether `name` may denote an expected answer, as `true_label` does."""
    return bool(_EXPECTED_ANSWER.search(normalize_words(name))) and not is_check(name)


def is_prediction(name: str) -> bool:
    """Return whether `name` may denote the system's answer, as `predicted_label` does."""
    words = normalize_words(name)
    return bool(_PREDICTION.search(words)) and not (is_check(name) or is_field(name, "expected", "model"))


def is_environment(name: str) -> bool:
    """Return whether `name` denotes where a system is deployed, such as staging or production."""
    return to_key(strip_container(name)) in _ENVIRONMENT_NAMES


def is_container(name: str) -> bool:
    """Return whether `name` is a key such as `metadata`, whose nested keys count as top-level keys."""
    return strip_container(f"{name}.key") == "key"


def is_setting(name: str) -> bool:
    """Return whether `name` denotes a setting of the system under test, such as `temperature`."""
    return bool(_SETTING.search(normalize_words(name)))


def is_partition(name: str) -> bool:
    """Return whether `name` denotes a partition of the results. Item ids may repeat across partitions."""
    return is_field(name, "bucket", "suite", "run_id", "model") or to_key(name) in _PARTITION_NAMES


def is_unnamed(name: str) -> bool:
    """Return whether `name` is empty or a placeholder that pandas generates."""
    return not to_key(name) or name.startswith(("Unnamed: ", "__index_level_"))


def is_tuple(name: str) -> bool:
    """Return whether `name` is a serialized pandas MultiIndex entry, such as `('score', 'run1')`."""
    return bool(_TUPLE.fullmatch(name[:_MAX_TUPLE_LENGTH]))


def is_resource(name: str) -> bool:
    """Return whether `name` denotes a cost or a latency."""
    return bool(_RESOURCE.search(normalize_words(name))) or is_field(name, "cost", "latency")


def has_digit(name: str) -> bool:
    """Return whether `name` contains a digit, as item ids usually do."""
    return bool(re.search(r"\d", name))


def is_date(name: str) -> bool:
    """Return whether `name` is a numeric date, with an optional time."""
    return bool(re.fullmatch(r"\d{1,4}[-./]\d\d?[-./]\d{2,4}([T ]\d\d:[\d:.+Z-]+)?", name))


def is_model(name: str) -> bool:
    """Return whether `name` contains the name of a well-known model family."""
    return bool(_MODEL.search(normalize_words(name)))


@lru_cache(maxsize=_CACHE_SIZE)
def is_run(name: str) -> bool:
    """Return whether `name` identifies a run: a model, a date, a commit hash or a term such as `baseline`."""
    if match_field(name):
        return False
    return is_model(name) or bool(_RUN.search(normalize_words(name)) or _COMMIT_HASH.fullmatch(name))


@lru_cache(maxsize=_CACHE_SIZE)
def is_secret(name: str) -> bool:
    """Return whether `name`, or its last dotted component, denotes a credential."""
    return is_credential_name(name)


def is_lower_better(name: str) -> bool:
    """Return whether the metric `name` implies that a lower score is better."""
    normalized_name = normalize_words(name)
    if _NEGATION.search(normalized_name) or _HARM_REFUSAL.search(normalized_name):
        return False
    return bool(_LOWER_IS_BETTER.search(normalized_name)) or is_resource(name)


def infer_direction(name: str) -> bool | None:
    """Return whether higher is better for the metric `name`, or None if the name does not determine it."""
    if is_lower_better(name):
        return False
    leaf = to_metric_name(name).rpartition(".")[2]
    words = re.sub(r"\bmetrics?\b", "", normalize_words(leaf))
    if _UNKNOWN_DIRECTION.search(words) and not (_NEGATION.search(words) or _HARM_REFUSAL.search(words)):
        return True if is_check(leaf) and not words.endswith("score") else None
    is_known = (
        is_field(leaf, "score") or is_check(leaf) or _METRIC.search(words) or _HIGHER_IS_BETTER.search(words)
    )
    return True if is_known else None
