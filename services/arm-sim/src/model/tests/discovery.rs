use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde_json::Value;

use super::harness::*;
use crate::model::json::Json;

fn jwt_part(token: &str, index: usize) -> Value {
    serde_json::from_slice(&BASE64.decode(token.split('.').nth(index).unwrap()).unwrap()).unwrap()
}

#[test]
fn the_endpoints_need_no_token_and_all_name_the_simulator() {
    let mut client = Client::new();
    client.token.clear();
    let found = client.get("/metadata/endpoints?api-version=2022-09-01");
    for pointer in ["/resourceManager", "/microsoftGraphResourceId", "/authentication/loginEndpoint"] {
        assert_eq!(found.body().pointer(pointer).unwrap(), ORIGIN);
    }
    assert_eq!(client.call("PUT", "/metadata/endpoints", Value::Null).status, 401);
}

#[test]
fn the_modelled_providers_are_registered() {
    let mut client = Client::new();
    let providers = client.pages("/subscriptions/s/providers").concat();
    let network = providers.iter().find(|it| it["namespace"] == "Microsoft.Network").unwrap();
    assert_eq!(network["id"], "/subscriptions/s/providers/Microsoft.Network");
    assert_eq!(network["registrationState"], "Registered");
    assert_eq!(client.delete("/subscriptions/s/providers").status, 405);
    client.token.clear();
    assert_eq!(client.get("/subscriptions/s/providers").status, 401);
}

#[test]
fn a_token_is_a_jwt_that_names_its_principal() {
    let mut client = Client::new();
    assert_eq!(client.token.split('.').count(), 3);
    assert_eq!(jwt_part(&client.token, 0)["typ"], "JWT");
    let claims = jwt_part(&client.token, 1);
    assert_eq!((claims["appid"].text(), claims["tid"].text()), ("app", "tenant"));
    assert_eq!(claims["exp"], client.now / 1000 + 3599);
    assert!(uuid::Uuid::parse_str(claims["oid"].text()).is_ok());

    client.wait(60);
    let later = client.sign_in("client_secret=x");
    assert_eq!(jwt_part(later.body()["access_token"].text(), 1)["oid"], claims["oid"]);
}

#[test]
fn a_token_with_altered_claims_is_refused() {
    let mut client = Client::new();
    let claims = jwt_part(&client.token, 1).to_string();
    let altered = claims.replace("tenant", "others");
    client.token = client.token.replace(&BASE64.encode(claims), &BASE64.encode(altered));
    assert_eq!(client.get(GROUP).error(), (401, "InvalidAuthenticationToken"));
}
