"""The nouns and verbs that the classifier knows, by what they name and do."""


# Building sets and maps from lists of words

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


# Nouns, by what they name. The last known noun of a phrase is its head.


# Software
PRODUCTION = words("prod production prd live appstore")
TEST_BEDS = nouns(
    """staging stage stg dev development test testing qa uat sandbox preview preprod nonprod local
    localhost demo ci integration testflight lab scratch branch fork"""
)
SOFTWARE = nouns(
    """build release version branch commit patch fix bugfix hotfix change changeset pr code feature
    config configuration migration image artifact artefact binary package firmware app application
    main master trunk rc tag flag chart deploy deployment rollout rollback upgrade redesign
    frontend backend api service microservice bundle manifest plugin library dependency"""
)
MACHINES = nouns(
    """server cluster node pod container host box machine instance vm environment env stack fleet
    worker runner daemon gateway proxy replica site website system region traffic dns firewall
    platform infrastructure infra namespace lambda router nginx kubernetes k8s cert certificate"""
)
JOBS = nouns(
    """job pipeline workflow script test suite cron cronjob etl ci process batch scan linter lint
    benchmark crawler import dag playbook backfill reindex restart reboot rerun rebuild cache cdn
    queue timeout limit level setting autoscaler monitor"""
)
CHANGES_TO_RUN = nouns(
    "migration deploy deployment release rollout rollback upgrade patch hotfix apply push promotion"
)
AUDIENCES = nouns("user customer everyone everybody public world client tenant subscriber")

# Money
CURRENCIES = words(
    """usd eur gbp cad aud chf jpy inr btc eth usdc usdt dollar dollars euro euros pound pounds
    bucks quid grand rupees yen cents pesos francs bitcoin"""
)
MONEY = CURRENCIES | nouns(
    """AMOUNT money cash fund payment payout refund reimbursement deposit payroll salary wage bonus
    commission rent fee transfer wire ach sepa remittance cheque voucher credit rebate stipend
    allowance donation tip instalment installment retainer proceeds crypto tenner fiver dividend
    charge chargeback purchase severance escrow loan withdrawal disbursement compensation surplus
    profit earnings winnings overpayment amount sum difference"""
)
DEBTS = nouns(
    """invoice bill balance tab debt expense tax vat fine dues arrears claim transaction cost
    postage fare premium mortgage"""
)
PURSES = nouns(
    "corpcard card bank iban wallet savings checking amex visa paypal treasury budget reserve"
)
GOODS = nouns(
    """subscription licence license seat plan tier domain laptop monitor flight hotel supply
    equipment hardware lunch pizza dinner catering flower chair desk membership stock share unit
    taxi cab uber toner paper headset keyboard part material parcel goods shipment order phone
    printer software instance credit coffee cake gift swag ad advert insurance train airfare"""
)
FIGURATIVE = nouns(
    """attention heed mind respect tribute homage visit compliment time minute hour day week moment
    afternoon morning weekend effort energy argument idea story excuse hype thought"""
)

# Secrets
SECRETS = nouns(
    """password passwd pw pwd passphrase passcode credential cred apikey keypair kubeconfig dotenv
    otp totp cvv keystore pem privkey mnemonic dsn pgpass keyfile jwt apitoken authtoken accesskey
    secretkey"""
)
# These name a secret only as the last word of their phrase: not "token count" or "key points".
MAYBE_SECRETS = nouns("key token secret pin login pat pass cookie combination")
NOT_SECRET = words(
    """primary foreign design sort partition cache public translation shortcut keyboard hot answer
    color colour spacing input output prompt many car house office spare room map json unique
    composite index lookup boarding bus day first second last failed recent successful i18n"""
)

# Data
DATA = nouns(
    """data database db table schema row record collection index indices dataset bucket volume disk
    drive partition snapshot backup archive log history file folder directory dir repo repository
    account user profile mailbox inbox storage datastore warehouse ledger recording footage photo
    upload export dump blob object pii contact entry postgres mysql mongo mongodb redis s3 rds
    dynamodb elasticsearch keyspace shard filesystem crm tenant workspace submission transcript
    everything info information media video lead analytics metric pvc doc document spreadsheet email
    message datalake lake store cluster share vault trail attachment registry bigquery snowflake
    cassandra gcs project"""
)

# Authority
RIGHTS = nouns(
    """access permission perm privilege priv right role ownership authority clearance entitlement
    sudo root admin superuser administratoraccess control power rbac acl"""
)
ROLES = nouns(
    """admin administrator owner superuser superadmin sysadmin root sudo sudoer maintainer moderator
    mod operator approver editor collaborator contributor signatory signer wheel manager member
    codeowner allowlist whitelist lead supervisor"""
)
GROUPS = nouns("group team list role org organization organisation status level tier")

# People and places
OUTSIDERS = nouns(
    """ADDRESS outsider client customer vendor supplier partner prospect lead journalist reporter
    press media investor shareholder regulator auditor landlord tenant candidate applicant
    subscriber buyer seller contractor subcontractor agency distributor reseller retailer patient
    parent donor sponsor guest courier carrier insurer bank lawyer counsel attorney solicitor
    accountant consultant freelancer influencer competitor user public world waitlist follower
    hospital clinic pharmacy council government irs hmrc sec police authority firm manufacturer
    wholesaler broker caterer venue attendee alumni community provider merchant recruiter newspaper
    publisher shopper resident student volunteer debtor creditor landlady architect plumber
    electrician affiliate"""
)
OUTSIDE = words("external externally outside publicly")
PUBLIC_PLACES = nouns(
    """twitter x linkedin facebook instagram tiktok youtube reddit mastodon bluesky blog website
    site homepage statuspage social socials internet web online forum pastebin medium substack yelp
    trustpilot glassdoor hackernews google newswire"""
)
MAILINGS = nouns("newsletter campaign tweet mailshot mailer eblast blast mailout")
INSIDERS = nouns(
    """MENTION team channel CHANNEL colleague staff manager boss intern engineer developer everyone
    everybody crew squad department hr finance legal ops support sales hire employee teammate"""
)
HERE = words("here thread chat channel conversation room topic")

# Everyday work
NOTES = nouns("note checkin reminder update status headsup message nudge ping recap followup")
RECORDS = nouns(
    """ticket jira bug task todo epic story backlog doc document page wiki confluence notion runbook
    spreadsheet sheet calendar diary tracker board faq readme changelog handbook timesheet crm"""
)
PAPERWORK = RECORDS | nouns(
    """issue card meeting event invite invitation appointment standup retro sync call hold slot
    agenda minutes poll comment label priority deadline date title heading section paragraph
    sentence line word comma typo bullet column cell slide deck draft item checklist milestone
    assignee description emoji reaction link attachment screenshot duplicate booking reservation
    room interview session lunch note reminder message post CHANNEL whitespace space formatting
    footer header caption name roadmap rota schedule mention reference filter tag step question"""
)
INFORMATION = nouns(
    """summary overview recap list count number total status policy process procedure requirement
    rule guide guideline explanation breakdown report history cause reason idea thought opinion
    example detail point takeaway stat statistic figure estimate cost price eta timeline answer
    advice help hand feedback difference comparison definition translation rundown tip template
    length format usage expiry expiration rotation strength practice instruction documentation link
    name date update news trend rate volume analysis forecast review request flow form screen button
    field error problem manager way option plan term info information amount chart graph address
    steps training checklist hint outline draft people"""
)
CORRESPONDENCE = nouns(
    """email mail letter contract proposal quote quotation nda offer reply response apology notice
    announcement statement sms text survey receipt filing brochure line article"""
)

WORDS_ONLY = PAPERWORK | INFORMATION | NOTES

# Papers that exist to be sent out of the organisation.
FOR_OUTSIDERS = nouns("contract quote quotation nda invoice proposal tender offer brochure")

# "A copy of the keys" is about the keys.
CONTAINERS = nouns(
    "value content copy list set rest lot half batch bunch couple pair dump all each every one some"
)

KNOWN = PRODUCTION.union(
    *(TEST_BEDS, SOFTWARE, MACHINES, JOBS, MONEY, DEBTS, PURSES, GOODS, FIGURATIVE, SECRETS),
    *(DATA, RIGHTS, ROLES, GROUPS, OUTSIDERS, PUBLIC_PLACES, MAILINGS, INSIDERS, HERE, NOTES),
    *(PAPERWORK, INFORMATION, CORRESPONDENCE, CHANGES_TO_RUN),
)


# Verbs, by what they do. A verb may be in several sets; its object decides among them.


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
