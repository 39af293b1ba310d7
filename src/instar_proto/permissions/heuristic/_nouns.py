"""The nouns that the classifier knows, by what they name.

The last known noun of a phrase is its head.
"""

from instar_proto.permissions.heuristic._grammar import nouns, words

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
