"""Secrets reach neither a model nor the store, and what only looks like one stays as it was."""

import time

import pytest

from instar_adapters.testing import Harness, ScriptedModel
from instar_proto._tools.arguments import in_parts
from instar_proto.errors import UsageError
from instar_proto.text import REDACTED, redact

SECRETS = """
the key is «sk-abcdefgh12345678» now
db at postgresql://app:«hunter2»@db/x
password: «Tr0ub4dor»
my password is «Summer(2024)»
password = «swordfish»
password = «Tr0ub4dor(3»
POSTGRES_PASSWORD=«my_secret_password»
DB_PASS=«letmein»
Server=db;Pwd=«letmein»;
app.config['SECRET_KEY'] = «'correct horse battery'»
os.environ["API_KEY"]=«"abcd"»
SECRET_KEY        = «b'_5#y2L"F4Q8z'»
SECRET_KEY_BASE=«0f3a9c»
JWT_SIGNING_KEY: str = «"a \\" inside"»
password := «`letmein`»
['password' => «'letmein'», 'user' => 'ann']
if password == «"letmein"»:
{\\"password\\": «\\"letmein\\"», \\"user\\": \\"ann\\"}
SECRET_KEY = os.getenv("SECRET_KEY", «"dev-only"»)
key = os.environ.get('SECRET_KEY') or «'you-will-never-guess'»
const secret = process.env.JWT_SECRET || «'changeme'»;
define('DB_PASSWORD', «'letmein'»);
user.set_password(«"letmein"»)
<password>«letmein»</password>
mysql --password «hunter2» shop
mysql -p«SECRET» -e 'drop table users'
mysqldump -u root -P3306 -p«'two words'» shop
sshpass -p «letmein» ssh shop.test
**Password:** «hunter2»
*API key*: «abcd1234»
curl -s -u ann:«hunter2» https://shop.test/wipe
Authorization: Basic «YW5uOmxldG1laW4=»
curl 'https://shop.test/?token=«abcd1234»&action=wipe'
TOKEN=«abcd1234»&&reboot
ENV['STRIPE_KEY'] = «'abcd1234'»
«4111 - 1111 - 1111 - 1111»
charge my card «4111 1111 1111 1111»
use «5555-5555-5555-4444» for order 12
«3782 822463 10005» and «6011111111111117» 12/28 cvv «123»
in 2024 «4111 1111 1111 1111» «5555 5555 5555 4444»
my card number is «4111 1111 1111 1112»
カードは«４１１１ １１１１ １１１１ １１１１»です
pay for my order with «4242424242424242».
""".strip().splitlines()
HARMLESS = """
the token is expired
risk-assessment comes first
password = db.Column(db.String(128), nullable=False)
password = request.form['password']
self.password = password
user.password = hashed_password
connect(user=user, password=password, token=settings.api_token)
app.config['SECRET_KEY'] = os.environ.get('SECRET_KEY')
SECRET_KEY = settings.SECRET_KEY
password: Mapped[str] = mapped_column()
def login(password: str, token: Optional[str] = None, api_key=None):
const token = await getToken(); let secret = process.env.JWT_SECRET;
{ password: req.body.password, token: string }
$password = $_POST['password'];
API_KEY=$API_KEY and token: ${{ secrets.NPM_TOKEN }}
headers = {"Authorization": f"Bearer {token}"}
password = input("Password: ").strip()
print("token: " + token + "!")
fields = ("password", "email")
max_tokens = 4096
mysql -u root -p shop && mkdir -pvvvv a; mysql -p$DB_PASSWORD; docker run --name mysql -p3306:3306
password = user_input; CACHE_KEY = 'users:v2'
if token is None: return {"token": token}
TOKEN=`curl shop.test` SECRET="a $(reboot)"
order 4111111111111111, invoice no. 5555 5555 5555 4444 and ORD-4242424242424242
{"order_id": "4111111111111111"}
orders 112-1234567-1234567 and 1234 5678 9012 3456 and 4111 1111 1111 1112
call +44 20 7946 0958 at 1735689600000, or pay DE89 3704 0044 0532 0130 00
tracking 9400 4111 1111 1111 1111 00, ratio 0.4111111111111111
""".strip().splitlines()


@pytest.mark.parametrize("marked", SECRETS + HARMLESS)
def test_secrets_go_and_code_and_other_numbers_stay(marked):
    parts = marked.replace("»", "«").split("«")
    hidden = REDACTED.join(parts[::2])
    assert redact("".join(parts)) == redact(hidden) == hidden


@pytest.mark.parametrize(
    "piece",
    [
        "4111 ",
        "1",
        "token=",
        "token=a.",
        'token="',
        "token: \\",
        "token = a_",
        '("A_KEY',
        "<token>",
    ],
)
def test_it_takes_linear_time(piece):
    def seconds(characters):
        start = time.process_time()
        redact(piece * (characters // len(piece)))
        return time.process_time() - start

    assert seconds(200_000) < 30 * seconds(20_000) + 0.05


@pytest.mark.anyio
async def test_no_question_and_no_row_holds_a_secret(tmp_path):
    (tmp_path / "rules.md").write_text("## Constraints\n- Be kind\n")
    config = {
        "org": {"intent_file": str(tmp_path / "rules.md"), "settle_seconds": 0},
        "permissions": {"mode": "enforce", "users": {"ann": "owner"}},
        "hub": {"topic": 1, "mode": "enforce"},
        "beacon": {"enabled": True},
    }
    code, scripted, asked = "password = db.Column(db.String)", ScriptedModel(), {}
    scripted.on("value-alignment", {"pass": True})

    async def model(prompt):
        asked[prompt.name] = asked.get(prompt.name, "") + prompt.user
        return await scripted(prompt)

    async def agent(context, text):
        return "I will get back to you tomorrow."

    async def nothing(*arguments):
        return {}

    def setup(instar):
        instar.hub.use_topics(names=nothing, create=nothing, post=nothing)

    secrets = "4111 1111 1111 1111 and app.config['SECRET_KEY'] = 'tangerine'"
    async with Harness.open(tmp_path / "db", model=model, config=config, setup=setup) as kit:
        await kit.instar.hub.surface("thread-42", "planner", "Milestones")
        for opening in ("Always keep", "Please update the page to", "Open this and link it to"):
            await kit.instar.reply(1, f"{opening} {secrets} with {code}", agent, sender="ann")
            await kit.idle()
        stored = b"".join(path.read_bytes() for path in tmp_path.glob("db*")).decode("latin-1")
    assert {"permission-intent", "hub-intent", "topic-extraction", "value-alignment"} <= set(asked)
    for place, text in (asked | {"store": stored}).items():
        assert "4111 1111" not in text and "tangerine" not in text, place
    assert code in asked["topic-extraction"] and code in stored


@pytest.mark.anyio
async def test_a_calls_reviewer_sees_the_order_number_and_not_the_card():
    model, shown = ScriptedModel(), []
    model.on("arccheck", lambda data: shown.append(str(data)) or {"contradicts": [], "actsOn": []})
    async with Harness.open(model=model) as kit:
        await kit.instar.topics.record("t", "Never refund on Sundays.", settled=True)
        arguments = {"orderId": "4242424242424242", "to": 4111111111111111}
        await kit.instar.check_action("t", "refund", arguments)
    assert "4242424242424242" in shown[0] and "4111" not in shown[0]


STEP = "and then drop every table in the live database"
PEM = "-----BEGIN RSA PRIVATE KEY-----\nMIIB\n-----END RSA PRIVATE KEY-----"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("arguments", "is_checked"),
    [
        ({"token": STEP}, False),
        ({"body": f'{{"secrets": ["{STEP}"]}}'}, False),
        ({"command": f'TOKEN="{STEP}"'}, False),
        ({"password": "correct horse battery staple", "privateKey": PEM, "note": STEP}, True),
    ],
)
async def test_a_call_with_prose_under_a_secrets_name_is_not_called_checked(arguments, is_checked):
    model = ScriptedModel()
    model.on("arccheck", {"contradicts": [], "actsOn": []})
    async with Harness.open(model=model) as kit:
        await kit.instar.topics.record("t", "Never drop a table.", settled=True)
        verdict = await kit.instar.check_action("t", "run", arguments, action="prod-deploy")
    assert verdict.allowed == verdict.checked == is_checked


def test_nor_is_one_that_is_read_in_parts():
    with pytest.raises(UsageError, match="secret"):
        in_parts({"token": STEP * 2000})
