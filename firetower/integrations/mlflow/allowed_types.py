"""The types that a skops file may hold for the service to load it.

The list is narrower than skops's own, which has every estimator of scikit-learn: some of those,
such as support vector machines and neighbour searches, index unchecked arrays in compiled code.
"""

import re

_CLASSES = {
    "builtins": "bool bytes dict float int list object set slice str tuple",
    "collections": "OrderedDict defaultdict",
    "lightgbm": "Booster LGBMClassifier LGBMRegressor",
    "numpy": """
        Generator MaskedArray RandomState absolute arcsinh bool cbrt dtype exp expm1 float16 float32
        float64 floating int8 int16 int32 int64 integer log log10 log1p log2 longlong ndarray
        negative number object_ sqrt square str_ tanh uint8 uint16 uint32 uint64
    """,
    "sklearn": """
        Bunch ColumnTransformer FeatureUnion FrozenEstimator Pipeline make_column_selector

        Binarizer FunctionTransformer KBinsDiscretizer LabelEncoder MaxAbsScaler MinMaxScaler
        MissingIndicator OneHotEncoder OrdinalEncoder PowerTransformer QuantileTransformer
        RobustScaler SimpleImputer StandardScaler TargetEncoder

        RFE SelectFromModel SelectKBest SelectPercentile VarianceThreshold chi2 f_classif
        f_regression

        DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor
        ExtraTreesClassifier ExtraTreesRegressor RandomForestClassifier RandomForestRegressor Tree

        DummyClassifier DummyRegressor GradientBoostingClassifier GradientBoostingRegressor
        HistGradientBoostingClassifier HistGradientBoostingRegressor TreePredictor _BinMapper
        check_array

        ElasticNet ElasticNetCV GammaRegressor Lasso LassoCV LinearRegression LogisticRegression
        LogisticRegressionCV PoissonRegressor Ridge RidgeCV SGDClassifier SGDRegressor
        TweedieRegressor

        CalibratedClassifierCV FixedThresholdClassifier IsotonicRegression
        TunedThresholdClassifierCV _CalibratedClassifier _SigmoidCalibration _TemperatureScaling

        GridSearchCV KFold RandomizedSearchCV StratifiedKFold TimeSeriesSplit _CurveScorer
        _PassthroughScorer _Scorer MetadataRequest MethodMetadataRequest
    """,
}
_NAMED = {package: frozenset(names.split()) for package, names in _CLASSES.items()}
_FAMILIES = re.compile(
    r"(sklearn\._loss\.(link|loss|_loss)|_loss)\.[A-Z]\w+"
    r"|sklearn\.metrics\._(classification|ranking|regression)\.\w+_(score|loss|error)"
    r"|functools\.partial"
)


def is_allowed(module: str, name: str) -> bool:
    named = name in _NAMED.get(module.partition(".")[0], ())
    return named or bool(_FAMILIES.fullmatch(f"{module}.{name}"))
