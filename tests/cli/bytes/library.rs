//! Signing, auditing and finalizing through the library.

use ldede_patch::{
    AuditOptions, CheckedPatch, Conclusion, ErrorKind, Options, Patch, SigningKey, Silent, Standing, Trust,
    apply, audit, finalize, sign,
};

use super::scene::Scene;

#[test]
fn the_library_signs_audits_and_finalizes_as_the_commands_do() {
    let scene = Scene::signed();
    let (model, trust) = (scene.path("model"), Trust::signers(scene.path("signers")).unwrap().requiring(2));
    assert_eq!(SigningKey::open(scene.path("signers"), None).unwrap_err().kind(), ErrorKind::Input);
    let key = SigningKey::open(scene.path("bo"), None).unwrap();
    let signed = sign(&Patch::read(scene.path("patch.yaml")).unwrap(), &key).unwrap();
    assert_eq!((signed.signatures, signed.changed, signed.passed), (2, true, Some(true)));

    let mut options = Options::default();
    options.key = Some(key);
    options.require_passed = true;
    apply(&model, &CheckedPatch::read(scene.path("patch.yaml"), &trust).unwrap(), &options, &Silent).unwrap();
    let finalized = finalize(&model, None, &options, &Silent).unwrap();
    assert!(finalized.destroyed.len() == 2 && finalized.destroyed.iter().all(|path| !path.exists()));

    let mut against = AuditOptions::default();
    against.trust = trust;
    against.head = finalized.head;
    let found = audit(&model, &against, &Silent).unwrap();
    assert_eq!(found.conclusion(), Conclusion::Consistent);
    assert_eq!(
        Vec::from_iter(found.cards()),
        [("DSR-1", Standing::Suppressed), ("DSR-2", Standing::Suppressed)]
    );
    scene.ok("audit model --signers signers --min-signers 2").says(found.summary());
    assert!(found.html().unwrap().contains("bo@example.com") && found.cyclonedx().contains("DSR-2"));

    scene.write("model/chat_template.jinja", "added");
    assert_eq!(audit(&model, &against, &Silent).unwrap().conclusion(), Conclusion::Failed);
}
