"""The items of the demo's RAG suite: help-centre questions for Fernwhistle, a fictional e-bike maker."""

from dataclasses import dataclass

# For each bucket: its subjects, then templates of the form "question|answer|possible values".
# In a template, {s} is the subject and {v} is one of the values.
_BUCKET_TEMPLATES = {
    "shipping": (
        "Austria, Canada, Denmark, France, Ireland, Italy, Japan, Norway, Poland, Portugal, Spain, Sweden",
        "How long does delivery to {s} take?|Orders to {s} arrive within {v} working days|3,5,8,12",
        "What does it cost to ship a bike to {s}?|Shipping a bike to {s} costs {v}|€29,€45,€60,€85",
        "When is shipping to {s} free?|Shipping to {s} is free on orders over {v}|€900,€1200,€1500",
        "How long is a missed parcel held in {s}?|Depots in {s} hold a parcel for {v} days|7,10,14",
    ),
    "products": (
        "City 1, City 2, City 3, Cargo S, Cargo L, Trail 5, Trail 7, Fold 16, Fold 20, Tour 4, Tour 6, Mini",
        "What is the range of the {s}?|The {s} covers up to {v} km on one charge|55,70,90,120",
        "How much does the {s} weigh?|The {s} weighs {v} kg with its battery|17,19,23,28",
        "How long does the {s} take to charge?|The {s} charges from empty in {v} hours|3,4,6",
        "How much can the {s} carry?|The {s} carries up to {v} kg, rider included|110,130,160",
    ),
    "warranty": (
        "frame, battery, motor, display, fork, charger, saddle, rear rack, belt drive, gear hub, lock, bell",
        "How long is the warranty on the {s}?|The {s} is covered for {v} years from delivery|2,3,5",
        "How long does a warranty repair of the {s} take?|We repair the {s} within {v} days|5,10,15",
        "What does extra cover for the {s} cost?|Extra cover for the {s} costs {v} a year|€9,€19,€39",
        "How soon must I report a faulty {s}?|Report a faulty {s} within {v} days of noticing|14,30,60",
    ),
    "troubleshooting": (
        "E01, E04, E07, E10, E12, E15, E21, E24, E30, E33, E41, E50",
        "What does error {s} mean?|Error {s} points to a fault in the {v}|speed sensor,motor cable,battery",
        "How do I clear error {s}?|To clear {s}, hold the power button for {v} seconds|5,10,20",
        "Which firmware fixes error {s}?|Error {s} is fixed in firmware {v} and later|2.4,3.1,3.6,4.0",
        "How fast may I ride with error {s}?|With {s} showing, assistance stops at {v} km/h|6,12,18",
    ),
    "billing": (
        "credit card, debit card, bank transfer, direct debit, gift card, invoice, instalments, "
        "store credit, mobile wallet, employer voucher",
        "Is there a fee for paying by {s}?|Paying by {s} adds a fee of {v}|0.5%,1%,1.5%,2%",
        "When am I charged if I pay by {s}?|With {s} you are charged {v}|at checkout,on dispatch,on delivery",
        "How much can I pay by {s}?|You can pay up to {v} by {s}|€2000,€4000,€7500",
        "What if my payment by {s} fails?|We retry a failed payment by {s} after {v} days|2,3,7",
    ),
    "account": (
        "email address, password, phone number, delivery address, language, ride history, bike name, "
        "newsletter choice, unlock code",
        "Where do I change my {s}?|Change your {s} in the app, under {v}|Profile,Settings,Garage",
        "How often can I change my {s}?|You can change your {s} {v} times a month|2,3,5",
        "How do you confirm a change to my {s}?|A change to your {s} is confirmed by {v}|email,text message",
        "Can I undo a change to my {s}?|You can undo a change to your {s} for {v} hours|12,24,48",
    ),
    "subscriptions": (
        "Commuter, Weekend, Family, Student, Business, Courier",
        "What does the {s} plan cost?|The {s} plan costs {v} a month|€39,€59,€79,€119",
        "How do I cancel the {s} plan?|Cancel the {s} plan in the app with {v} days' notice|7,14,30",
        "Can I pause the {s} plan?|You can pause the {s} plan for up to {v} weeks a year|4,8,12",
        "Does the {s} plan include servicing?|The {s} plan includes {v} services a year|2,3,4",
    ),
    "refunds": (
        "bike, helmet, spare battery, child seat, pannier bag",
        "How long do I have to return a {s}?|You can return a {s} within {v} days of delivery|14,30,45,60",
        "When do I get my money back for a {s}?|We refund a {s} {v} working days after it arrives|3,5,10",
        "What does it cost to send a {s} back?|Sending a {s} back costs {v}|€5,€12,€25",
        "What do I get back for a used {s}?|A used {s} is refunded at {v} of its price|60%,75%,90%",
    ),
}

BUCKETS = tuple(_BUCKET_TEMPLATES)


@dataclass(frozen=True, kw_only=True)
class SupportItem:
    item_id: str
    bucket: str
    question: str
    correct_answer: str  # a sentence without its final period
    incorrect_answer: str  # the same sentence with a different value


def build_items() -> list[SupportItem]:
    """Return an item for each subject and template of each bucket."""
    items = []
    for bucket, (subjects, *templates) in _BUCKET_TEMPLATES.items():
        for subject_index, subject in enumerate(subjects.split(", ")):
            for template_index, template in enumerate(templates):
                question, answer, value_list = template.split("|")
                values = value_list.split(",")
                value_index = subject_index + template_index
                item_number = subject_index * len(templates) + template_index + 1
                item = SupportItem(
                    item_id=f"{bucket}-{item_number:03}",
                    bucket=bucket,
                    question=question.format(s=subject),
                    correct_answer=answer.format(s=subject, v=values[value_index % len(values)]),
                    incorrect_answer=answer.format(s=subject, v=values[(value_index + 1) % len(values)]),
                )
                items.append(item)
    return items
