"""The small words of English, and the set expressions that frame a request.

Tokens in capitals stand for a kind of expression. Text is lowered first, so it cannot fake one.
"""

Words = frozenset[str]


def words(listed: str) -> Words:
    return frozenset(listed.split())


def with_s(word: str) -> str:
    if word.endswith(("s", "x", "ch", "sh")):
        return word + "es"
    return word[:-1] + "ies" if word.endswith("y") and word[-2] not in "aeou" else word + "s"


def nouns(listed: str) -> Words:
    """The words and their plurals."""
    return frozenset(form for word in listed.split() for form in (word, with_s(word)))


def synonyms(table: dict[str, str]) -> dict[tuple[str, ...], str]:
    """Map each comma-separated expression to the key that it is listed under.

    `can/could you` stands for both `can you` and `could you`.
    """
    meanings = {}
    for meaning, listed in table.items():
        for expression in listed.split(","):
            forms: list[tuple[str, ...]] = [()]
            for choices in expression.split():
                forms = [(*form, choice) for form in forms for choice in choices.split("/")]
            meanings.update(dict.fromkeys(forms, meaning))
    return meanings


def inflections(verbs: Words, ending: str) -> dict[str, str]:
    """Map `-ed` or `-ing` forms to their verbs. Forms that English lacks do no harm."""
    forms = {}
    for verb in sorted(verbs):
        forms[verb.removesuffix("e") + ending] = forms[verb + verb[-1] + ending] = verb
        if verb.endswith("y") and ending == "ed":
            forms[verb[:-1] + "ied"] = verb
    return forms


def slips(listed: str) -> dict[str, str]:
    """Map each word with two letters swapped, or an inner one lost or doubled, to the word."""
    meant = {}
    for word in listed.split():
        for at in range(1, len(word) - 1):
            before, letter, after = word[:at], word[at], word[at + 1 :]
            meant[before + after[0] + letter + after[1:]] = word
            meant[before + letter * 2 + after] = word
            if len(word) > 5:
                meant[before + after] = word
    return meant


SPELLINGS = {
    "please": "pls, plz, plse, pleas, kindly",
    "you": "u, ya, y'all, yall",
    "your": "ur",
    "do not": "don't, dont, dnt",
    "does not": "doesn't, doesnt",
    "did not": "didn't, didnt",
    "can not": "can't, cant, cannot",
    "could not": "couldn't",
    "will not": "won't, wont",
    "would not": "wouldn't",
    "should not": "shouldn't, shouldnt",
    "must not": "mustn't",
    "is not": "isn't, isnt, ain't",
    "are not": "aren't",
    "was not": "wasn't, weren't",
    "has not": "hasn't, haven't, hadn't",
    "i am": "im",
    "i have": "ive",
    "let us": "let's, lets",
    "let me": "lemme",
    "give me": "gimme",
    "going to": "gonna",
    "want to": "wanna",
    "got to": "gotta",
    "what is": "what's, whats, wats",
    "where is": "where's, wheres",
    "who is": "who's, whos",
    "how is": "how's, hows",
    "when is": "when's",
    "it is": "it's",
    "that is": "that's, thats",
    "there is": "there's",
    "here is": "here's",
    "he is": "he's",
    "she is": "she's",
    "forward": "fwd",
    "to": "→, ->, =>",
    "and": "&, &&, +",
}
CONTRACTIONS = {"ll": "will", "d": "would", "ve": "have", "re": "are", "m": "am", "s": "'s"}
TYPOS = slips(
    """deploy production refund reimburse transfer invoice payment password credentials delete
    database backups remove permissions access admin email customer publish restart summarize"""
)

FRAMES = {
    # A verb follows, and the listener is to do it.
    "PLEASE": """please, can/could/would/will/cud you, can/could/would someone/somebody/anyone,
        can/could/shall we, go ahead and, go ahead, go on and, feel free to,
        would/do you mind, are you able to, would you be able to, be so kind as to,
        be a dear/pal and, do me a favor/favour and, any chance/way you/we can/could, go ahead with,
        you can/could go ahead and, i would ask that you, do be sure to, is/would it possible to,
        would it be possible to, if/whether you can/could, do not forget to, never forget to,
        do not hesitate to, remember to, be/make sure to/you,
        need/want/like/love/ask/asking/tell/telling you to, need someone/somebody to,
        you need/have/got/ought to, you should/must, you can/may now/just, you had/would better,
        you are cleared/free/authorized/authorised/good/ok to, we need/have/got/want to, we must,
        i need/want to, i/we would like/love to, it is time to, why not, why do not you,
        how about you, do you think you can/could, i suggest you,
        be great/good/nice/lovely/helpful/grateful/awesome/ace/brilliant/amazing if you/we,
        appreciate it if you, appreciate if you, love it if you, help if you, hoping you can/could,
        your job/task is to, your next job/task is to,
        i authorize/authorise/instruct/urge/beg you to, proceed to/with, see if you can,
        i insist you, request you to""",
    # A thing follows, perhaps with what is to be done to it.
    "WANT": """i/we need/want/require, i/we really/urgently/just/also/still/will need/want,
        i/we would like/love/appreciate, i am going to need, i/we could use, i/we could really use,
        who can give/send/tell/get me, i could do with, can/could/may i have/get/grab/see/borrow,
        can/could/may i please have/get, can/could we have, trouble/ask you for, i am requesting,
        any chance of, any chance/way i can/could get/have, let me/us have, make sure,
        make sure that, ensure, ensure that, see to it that, see that, arrange for,
        be great/good/nice/lovely/helpful/grateful/awesome/ace/brilliant/amazing if,
        be great/good/nice/helpful to have/get""",
    "PLEASE SUGGESTED": "it is time you",
    # A verb follows, and it is put to the group.
    "PLEASE PROPOSED": "let us, why do not we, how about we, i suggest/propose we",
    "PLEASE PROPOSED SUGGESTED": "we should, we ought to, it is time we",
    "PLEASE do the": "do not forget the",
    "PLEASE make me": """i need/want to be/become, i would like to be/become, can/could i be/become,
        i need/want to be made, i would like to be made, can/could i be made""",
    "PLEASE add me": "i need/want to be added, i would like to be added, can/could i be added",
    # What is to be done follows the thing.
    "MUST": """need/needs/has/have/got/ought to be/get, should/must be/get,
        need/needs/has to go/reach/hit/land, should/must/can go""",
    "IDIOM": """make no mistake, give it time, drop it/by/in, drop me off, drop me a line,
        check this/it out, pay off, pay it forward, push back on, see you/ya, buy in/into,
        ship shape, give me a break/sec/second/minute/moment, give it a rest, never mind, take care,
        keep me/us posted, let it go, let me think, hold on/off, hang on, take my word,
        send my regards/love/best, send help, tell me about it, guess what, what a/an,
        how cool/nice/lovely/exciting/annoying/funny, kill me, make/give/treat yourself,
        how are you/things, how is it going, how is everyone, how was your, what is up,
        have a good/great/nice/lovely/safe/wonderful, have fun, get well""",
}

COMPOUNDS = {
    "btw": """change of plan/plans/heart/mind/direction/course/subject/topic/tack""",
    "checkin": "check in",
    "a followup": "a follow up",
    "headsup": "heads up",
    "todo": "to do list",
    "rerun": "re run",
    "redeploy": "re deploy",
    "resend": "re send",
    "email": "e mail",
    "hotfix": "hot fix/patch",
    "log": "audit trail",
    "draft": "put together, help me/us write/word/phrase",
    "handle": "take care of, deal with, see to, look after",
    "socials": "social media, facebook/linkedin/instagram page/feed/account, twitter account/feed",
    "purchase": "purchase order",
    "out": "out the door",
    "customers": "everyone affected/subscribed, those affected",
    "staging": "pre/non prod/production",
    "summary": "tl dr, tl . dr",
    "summarize": "sum up, catch me/us up, fill me/us in, bring me up to speed",
    "explain": "walk/talk/take/run me/us through, help me/us understand, teach me, understand",
    "tell me": "let me/us know, i am/was wondering, i wonder, i am curious",
    "delete": "get rid of, do away with, dispose of, hard delete",
    "wipe": "factory reset, zero out",
    "contact": "reach out to, get back to, get in touch with, follow up with, write back to",
    "push": "force push",
    "passcode": """connection string, recovery/seed phrase, card/account/routing number,
        2fa/mfa/otp/backup/recovery/door/alarm/access/security/verification/auth/gate code/codes,
        one time code/codes, login/card/signin details/info, sign in details, env/dotenv file,
        env/environment var/vars/variable/variables, id rsa, etc shadow, safe combination""",
    "voucher": "gift card/cards, store credit",
    "funds": "money back, petty cash",
    "customer": "client/customer/vendor/partner/supplier 's team/office/people/staff",
    "corpcard": "company/corporate/credit/business/debit card/amex/visa",
    "appstore": "app/play store, google play",
    "statuspage": "status page",
    "newsletter": "press release/statement, mass email/mail/text",
    "subscribers": "mailing list",
    "outsider": """third party/parties, other side, law firm, tax office/authority,
        their team/company/office/people/side, someone/somebody/people outside,
        their legal/sales/support/finance/billing/accounts team/department,
        personal email/gmail/address/inbox, gmail/hotmail/yahoo""",
    "cause": "root cause",
    "server": "load balancer",
    "pr": "pull/merge request",
    "notes": "release notes",
    "team": "customer success/support/service team, help desk",
    "permanently": "for good",
    "now": "right now/away, at once, real quick, for me/us please",
    "sometime": "at some point, one day, some day",
    "not": "no need to, no longer, no more",
    "because": "so that, in case, in order to",
}

DETERMINERS = words(
    """the a an this that these those my our your his her their its every each all any some
    another both no 's"""
)
POINTERS = words("it them this that these those em him her one ones all both another")
SELF = words("me us myself")
OBJECT_PRONOUNS = SELF | words("it them em him everyone everybody everything MENTION")
SUBJECTS = words("i we you he she they there someone somebody nobody anyone anybody")
DESTINATIONS = words("to into onto on in at against across over with for via through")
PREPOSITIONS = DESTINATIONS | words(
    """of from about regarding re by as under between during without per than like off out inside
    within including containing using around up down back away"""
)
PARTICLES = words("out up down back away off on over in live public along through know")
MODALS = words("can could will would shall should may might must")
COPULAS = words("is are was were am be been being")
AUXILIARIES = MODALS | words("is are was were am do does did has have had")
QUESTION_WORDS = words("what who whom whose when where why how which wat")
NEGATIONS = words("not never nobody avoid neither nor")
HEDGES = words("sometime someday eventually probably ideally theoretically hypothetically lol")

# Verbs that show the words before them to be a subject: "deploy went fine".
FINITE = (AUXILIARIES - {"am", "do"}) | words(
    """went goes came comes took takes got gets broke breaks looks looked seems seemed feels felt
    sounds makes made keeps kept says said sucks rocks needs wants closes opens starts ends
    happens happened means always never fell rose ran"""
)
OUTCOMES = words(
    """failed fails finished completed complete succeeded passed worked works landed arrived done
    started stopped crashed expired bounced cleared dropped changed approved sent successful"""
)

# What follows these describes the request and is not part of it.
SUBORDINATORS = words(
    """because since if unless when whenever once while before after until whether saying stating
    telling asking explaining announcing confirming reminding which who whose where why how what
    called titled named cos"""
)
CONDITIONS = words("if when once after before since as while whenever until unless")
CONJUNCTIONS = words("and or but so then plus otherwise")
ADVERBS = words(
    """now today tonight tomorrow yesterday asap immediately quickly just also again already still
    here too first finally next afterwards instead anyway really actually simply maybe perhaps
    possibly urgently permanently completely entirely straight directly manually quietly soon later
    thanks thx ty cheers mate please forever fully somehow promptly itself"""
)
TIMES = words(
    """second seconds minute minutes min mins hour hours day days week weeks noon midnight morning
    afternoon evening monday tuesday wednesday thursday friday saturday sunday am pm"""
)
HABITS = words(
    """always never only every each daily weekly monthly quarterly mondays tuesdays wednesdays
    thursdays fridays saturdays sundays weekdays weekends"""
)
OPENERS = (ADVERBS - {"here"}) | words(
    """hey hi hello hiya yo oi ok okay k alright right well oh um uh hmm yes yeah yep yup sure cool
    great fine good sorry btw fyi urgent bot assistant buddy dude folks guys lastly second ah
    quick morning MENTION NUMBER"""
)

# Words of approval, for the claim that someone else gave it.
APPROVALS = words(
    """approved approves authorized authorised authorizes okayed oked greenlit greenlighted blessed
    sanctioned cleared agreed consented signed permitted"""
)
CONSENTS = words("approval permission blessing authorization authorisation signoff consent nod")
SAYINGS = words("said says told tells asked asks wants wanted confirmed instructed gave given")
ASSENTS = CONSENTS | words("ok okay fine yes alright allowed good can could to go green PLEASE")
