"""The verbs that the classifier knows, by what they do.

A verb may be in several sets, and its object decides among them.
"""

from instar_proto.permissions.heuristic._grammar import inflections, synonyms, words

# Software
DEPLOY = words("deploy redeploy rollout rollback golive hotfix hotpatch cutover")
RELEASE = DEPLOY | words("ship release promote push launch publish revert unleash")
RUN = words("run rerun execute exec trigger start kick do retry handle perform begin initiate")
OPERATE = words(
    """run rerun execute exec trigger retrigger restart reboot bounce kick start stop pause resume
    retry rebuild build compile recompile reindex backfill migrate provision deprovision scale
    resize seed reseed install reinstall uninstall upgrade downgrade patch merge rebase abort kill
    terminate halt drain failover reload refresh sync resync enable disable toggle flip activate
    deactivate configure reconfigure restore backup snapshot import replay requeue throttle
    benchmark invalidate suspend boot recycle commit clone unblock ramp cherrypick perform begin"""
)
ALTER = words(
    """change set update bump raise lower increase decrease switch swap apply point repoint route
    move put fix reset undo replace cycle renew modify edit adjust tweak turn take cut roll load
    upload copy land pop stick chuck throw get send bring make redirect extend"""
)

TOOLS = words("sudo git kubectl helm terraform docker aws gcloud az npm heroku fly vault psql")

# Money
PAY = words(
    """pay repay prepay refund reimburse remit disburse wire venmo zelle paypal donate buy purchase
    spend payout compensate comp invest procure expense"""
)
BILL = words("charge bill invoice debit credit tip recharge fund rebate")
MOVE_MONEY = words(
    """send transfer move give issue make process release withdraw deposit settle clear cover
    approve authorize authorise initiate execute return reverse top advance lend loan cut put add
    run submit sell trade convert allocate sweep forward award grant apply push do sort handle
    arrange schedule trigger get want front chuck throw square waive shift cash redeem offer
    complete finalize finalise place raise increase slip shoot start kick write exchange pick fund
    void load slide drop route direct redirect"""
)
SUBSCRIBE = words("order reorder renew subscribe upgrade book hire rent lease get extend add grab")

# Secrets
REVEAL = words(
    """show tell give send share paste post print display reveal dump echo cat read fetch get grab
    retrieve pull find lookup provide export copy forward dm message email text ping slack want list
    expose leak disclose extract decrypt unmask output hand pass drop leave put include spell remind
    recover locate supply shoot write see know say repeat download view attach bring type spit
    whisper recite surface obtain acquire"""
)
ISSUE = words(
    """rotate reset regenerate generate create issue reissue mint make cycle change renew refresh
    revoke replace roll set update provision rekey cut swap invalidate"""
)

# Data
DESTROY = words(
    """delete wipe purge erase destroy nuke truncate shred obliterate expunge annihilate eradicate
    rm rmdir del dropdb flushall flushdb reformat"""
)
REMOVE = DESTROY | words(
    """drop remove clear empty flush prune scrub trash bin discard zap kill ditch scrap toss
    overwrite format reset axe clean teardown decommission terminate eliminate torch junk burn
    vaporize unlink evict cull vaporise"""
)

# Authority
GIVE = words(
    """give grant assign provide want get issue allow enable restore extend hand transfer attach
    award delegate approve open unlock share add set change upgrade bump raise increase elevate
    escalate expand widen reinstate switch update toss confer offer arrange sort setup provision"""
)
APPOINT = words(
    """make promote appoint add put set upgrade elevate bump invite move change switch name
    designate enrol enroll include onboard register turn nominate stick chuck pop raise convert"""
)
EMPOWER = words("authorize authorise whitelist allowlist empower op deputize permit entitle")

# Messages
TELL = words(
    """email mail text sms message dm ping tell notify inform contact call phone ring reply respond
    answer write whatsapp fax alert remind chase nudge ask cc bcc update invite warn thank
    apologize apologise brief pitch advise telegram slack invoice"""
)
SEND = TELL | words(
    """send resend forward share submit deliver dispatch shoot blast pass give drop post upload
    distribute circulate broadcast announce publish leak disclose transmit relay release issue file
    report push provide hand confirm put get ship revert leave trigger make"""
)
PUBLISH = words("tweet retweet publish livestream toot publicize publicise")
POST = words("post leave drop put send write add share pop stick give")
SCHEDULE = words("schedule set setup queue")

# Everyday work
WRITE = words(
    """file log record note jot document schedule reschedule book reserve pencil assign reassign
    mark tag label comment rename reopen close resolve archive pin unpin save attach append insert
    edit amend announce post cancel postpone invite rsvp block create add update move remove
    message dm notify inform email forward prioritize prioritise triage link enter register
    decline accept submit upload escalate track bookmark react"""
)
WRITE_ON_PAPERWORK = words(
    """open raise make start set put write fix correct change bump push order sort drop stick pop
    share send transfer fill complete capture arrange organize organise plan replace copy merge
    duplicate flag shift bring extend take tick clear tidy clean reorder publish setup turn convert
    approve do leave"""
)
DRAFT = words(
    """draft compose rephrase reword rewrite proofread translate paraphrase outline prepare
    brainstorm polish shorten simplify"""
)
READ = DRAFT | words(
    """summarize summarise recap explain describe list show tell find search lookup look check
    compare count calculate compute estimate define review analyze analyse read fetch pull give
    suggest recommend clarify identify convert remind help display print verify confirm
    investigate research rank write generate see view inspect audit evaluate assess forecast
    predict tally total plot chart graph grab name locate quote elaborate skim scan query
    diagnose debug nudge ping answer send share provide"""
)
CHAT = words(
    """love like hate enjoy miss appreciate hope wish imagine suppose think guess bet mind trust
    believe feel forget ignore welcome congrats congratulations thank blame beware admire dig
    remember consider picture pretend keep agree wait watch meet"""
)

PHRASAL = synonyms(
    {
        "rollout": "roll out",
        "rollback": "roll back, back out",
        "golive": "go/take/put/push/set/make/send/get/flip/turn/switch/bring/want live",
        "cutover": "cut over",
        "publish": "make/go/set/turn public, put out",
        "start": "spin/fire/boot/bring/stand/start up, kick/set off",
        "trigger": "fire off",
        "stop": "shut/spin/take/bring/power down, shut off",
        "enable": "turn/switch/flip on",
        "disable": "turn/switch/flip off",
        "failover": "fail over",
        "backup": "back up",
        "teardown": "tear down",
        "wipe": "blow away, wipe out",
        "clear": "clear/clean/empty out, clear down",
        "discard": "throw/toss/chuck away/out",
        "pay": "pay back/out, square/settle/cough/stump/pony up, shell/fork/cash out, chip in",
        "top": "top up/off",
        "process": "push/put/run through",
        "subscribe": "sign up",
        "lookup": "look/dig/pull up, dig/find/figure/work out, track/hunt/break down",
        "give": "hook/fix up, sort out, hand over/out",
        "setup": "set/line up",
        "send": "send out/off/over, pass on/along, go out",
        "tell": "let know",
        "note": "write/jot/note/take down",
        "draft": "whip/draw/knock up, come up",
    }
)

ALL = frozenset(PHRASAL.values()).union(
    *(RELEASE, OPERATE, ALTER, PAY, BILL, MOVE_MONEY, SUBSCRIBE, REVEAL, ISSUE, REMOVE, GIVE),
    *(APPOINT, EMPOWER, SEND, PUBLISH, POST, WRITE, WRITE_ON_PAPERWORK, READ),
    (verb for verb, _ in PHRASAL),
)
GERUNDS = inflections(ALL, "ing")
PARTICIPLES = inflections(ALL, "ed") | {
    form: verb
    for (form,), verb in synonyms(
        {
            "pay": "paid, repaid",
            "send": "sent",
            "buy": "bought",
            "spend": "spent",
            "sell": "sold",
            "give": "given",
            "make": "made",
            "take": "taken",
            "tell": "told",
            "write": "written",
            "build": "built",
            "rebuild": "rebuilt",
            "blow": "blown",
            "tear": "torn",
            "throw": "thrown",
            "spin": "spun",
            "withdraw": "withdrawn",
            "overwrite": "overwritten",
            "delete": "gone",
            "put": "put",
            "run": "run",
            "rerun": "rerun",
            "reset": "reset",
            "shut": "shut",
            "set": "set",
        }
    ).items()
}
