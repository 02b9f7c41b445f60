"""Put a message into plain lower-case English, so that one set of rules reads every provider and language."""

# ruff: noqa: RUF001
import re

# A pattern, and what it means. Where two start at the same place the earlier one wins.
_SHORTHAND = {
    r"\b(?:r|q)p(?=[smhd]\b)": "requests per ",
    r"\btp(?=[smhd]\b)": "tokens per ",
    r"\bitp(?=[smhd]\b)": "input tokens per ",
    r"\botp(?=[smhd]\b)": "output tokens per ",
    r"(?<=[0-9])(?:r|q)p(?=[smhd]\b)": " requests per ",
    r"(?<=[0-9])tp(?=[smhd]\b)": " tokens per ",
    r"\b(?:reqs?|calls?|quer(?:y|ies))\b": "requests",
    r"\b(?:daily|today|tomorrow)\b": "per day",
    r"\bsecondly\b": "per second",
    r"\bminutely\b": "per minute",
    r"\bhourly\b": "per hour",
    r"\b(?:weekly|this week)\b": "per week",
    r"\b(?:monthly|(?:this|next|current) month|billing (?:cycle|period))\b": "per month",
    r"\bratelimit": "rate limit",
    r"\blimit type\W{1,3}(?=token|request)": "limit on ",
    r"(?<=[0-9]),(?=[0-9]{3}\b)": "",
}
# What it means, and how Chinese, Japanese, Korean, Russian and the languages of western Europe say it.
_TRANSLATIONS = {
    "insufficient balance": "[余餘][额額](?:已经?)?(?:不足|不够|用[尽完]|耗尽)|欠费|无可用资源包|额度不足"
    "|令牌额度已?用[尽完]|积分不足|残高が?不足"
    "|クレジット.{0,6}不足|잔액이? ?부족|크레딧이? ?부족|недостаточно (?:средств|кредитов)|saldo insuficiente"
    "|(?:solde|crédits?) insuffisants?|créditos? insuficientes?|guthaben (?:reicht nicht|aufgebraucht)"
    "|unzureichendes guthaben",
    "recharge": "充值|пополните",
    "concurrent": "并发|並發|併發|同時(?:接続|実行|リクエスト)|동시|одновременн|параллельн|simult[aáâ]n[eé]"
    "|gleichzeitig",
    "overloaded": "负载已?(?:饱和|过高|较高)|过载|過載|繁忙|拥挤|访问量过大|算力不足|過負荷|混雑|混み合|과부하|перегруж"
    "|sobrecarga|sobrecarregad|surchargé|überlastet|sovraccaric",
    "requests too frequent": "(?:请求|請求|调用|访问|操作)(?:过于|過於|太过?)(?:频繁|頻繁|快)"
    "|(?:请求|调用|访问)?频率(?:过高|过快|超)",
    "too many requests": "请求过多|請求過多|リクエストが多すぎ|요청이 너무 많|너무 많은 요청|слишком много запросов"
    "|demasiadas (?:solicitudes|peticiones)|trop de requêtes|zu viele anfragen|muitas (?:solicitações|requisições)"
    "|troppe richieste",
    "usage limit reached": "使用上限|用量上限|使用量?限[额制]|利用上限",
    "quota used up": "(?:[额額]度|配额|次数)已?经?(?:用[尽完]|耗尽)",
    "rate limit": "速率限制|频率限制|限流|限速|レート制限|속도 제한|límite de (?:velocidad|tasa)"
    "|limite de (?:débit|taxa)|ratenlimit",
    "per second": "每秒|毎秒|초당|в секунду|por segundo|par seconde|pro sekunde",
    "per minute": "每分[钟鐘]?|毎分|1?分あたり|분당|в минуту|por minuto|par minute|pro minute|al minuto",
    "per hour": "每小[时時]|毎時|1?時間あたり|시간당|в час\\b|por hora|par heure|pro stunde",
    "per day": "每[日天]|[今当单本][日天]|明[日天]|日(?=限额|配额|调用)|1日(?:あたり|の)|일일|하루|в (?:день|сутки)"
    "|(?:дневн|суточн)\\w{2,3}"
    "|por d[ií]a|di[aá]ri[oa]|par jour|quotidien(?:ne)?|journali[eè]re?|pro tag|täglich\\w{0,2}"
    "|tages(?=limit|kontingent)|giornalier[oa]",
    "per week": "每周|本周",
    "per month": "[每本当今]月|月度|月間|월간|в месяц|месячн\\w{2,3}|mensual|mensuel(?:le)?|mensal|pro monat"
    "|monatlich\\w{0,2}",
    "seconds": "秒钟?|초(?!과)|секунд[уы]?|segundos?|secondes?|sekunden?",
    "minutes": "分[钟鐘]|分(?=後)|분|(?<=/)мин\\b|минут[уы]?|minutos?|minuten",
    "hours": "个?小[时時]|時間|시간|час(?:а|ов)|horas?\\b|heures?|stunden?",
    "later": "[之以]?[后後]|후|erneut",
    "wait": "等待|подождите|espere|aguarde|attendez|warten sie",
    "within": "[以之]?内",
    "retry in": "(?:повторите|попробуйте)[ а-я]{0,20} через"
    "|(?:int[eé]nt|reintent|tente novamente|réessaye)[ \\w]{0,16} (?:en|em|dans)\\b",
    "requests limit": "请求数限制|请求次数|调用次数|请求数|リクエスト(?:数|制限)|요청 (?:한도|수)|лимит запросов"
    "|l[ií]mite de (?:solicitudes|peticiones|requêtes|requisições)|anfragelimit",
    "requests": "次(?:请求|调用)?|リクエスト|요청|запрос(?:ов|а)|solicitudes|peticiones|requêtes|requisições|anfragen"
    "|richieste",
    "tokens": "トークン|토큰|токен(?:ов|ы)|jetons",
    "exceeded": "超[过過出限]|已?[达達]到|已达|触发|超え|達し|초과|превышен\\w?|исчерпан\\w?|excedid[oa]|superad[oa]"
    "|alcanzado|dépassée?|atteinte?"
    "|überschritten|erreicht|atingido",
    "limit": "上限|限[制额]|配额|制限|한도|제한|лимит|l[ií]mite\\b",
    ". please": "请(?!求)",
    ".": "[。！；]",
}
_MEANINGS = [*_SHORTHAND.values(), *(f" {meaning} " for meaning in _TRANSLATIONS)]
_FOREIGN = re.compile("|".join(f"({pattern})" for pattern in _TRANSLATIONS.values()))
_SHORT = re.compile("|".join(f"({pattern})" for pattern in _SHORTHAND), re.ASCII)
# Links, tags and terminal colours. A link's #fragment stays: it may name the cap.
_NOISE = re.compile(r"https?://[!$-~]{1,300}|<[^<>]{1,300}>|\x1b\[[0-9;]{0,30}m")
_JOINTS = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|_|(?<=\w)-(?=[A-Za-z]{3})")


def split_words(text: str) -> str:
    """`RateLimitReached`, `rate_limit_reached` and `rate-limit-reached` are all `rate limit reached`."""
    return _JOINTS.sub(" ", text).lower().strip()


def plain(text: str) -> str:
    text = split_words(_NOISE.sub(" ", text))
    text = _FOREIGN.sub(lambda found: _MEANINGS[len(_SHORTHAND) + (found.lastindex or 1) - 1], text)
    text = _SHORT.sub(lambda found: _MEANINGS[(found.lastindex or 1) - 1], text)
    return re.sub(r"[^\S\n]+", " ", text)
